/* Writes steps into the scripts of their processes (plugins/ops.h). A process is told of a block or
 * a phrase when it first needs it. */
#include "engine/observers/steps.h"
#include "engine/stacks/code.h"

struct script {
    VECTOR(uint32_t) words;
    VECTOR(uint8_t) knows_block;
    VECTOR(uint64_t) phrase_marks; /* for each number that it uses: which chunk's phrase that is */
    uint64_t time; /* of its next instruction, if it has been told */
    uint32_t tid;
};

#define UNKNOWN_TIME UINT64_MAX

API void script_add(struct script *script, const struct op *given, const void *bytes)
{
    struct op op = *given;
    op.kind |= OP_FLAG;
    EXTEND(script->words, &op, WORDS(sizeof op));
    if (!op.bytes)
        return;
    RESERVE(script->words, WORDS(op.bytes));
    script->words.items[script->words.count + WORDS(op.bytes) - 1] = 0;
    memcpy(script->words.items + script->words.count, bytes, op.bytes);
    script->words.count += WORDS(op.bytes);
}

API void script_copy(struct script *copy, const struct script *script)
{
    EXTEND(copy->knows_block, script->knows_block.items, script->knows_block.count);
    EXTEND(copy->phrase_marks, script->phrase_marks.items, script->phrase_marks.count);
    copy->time = UNKNOWN_TIME;
}

static void define_block(struct script *script, const struct script_source *source, uint32_t id)
{
    GROW_TO(script->knows_block, (size_t)id + 1);
    if (script->knows_block.items[id])
        return;
    script->knows_block.items[id] = true;
    const struct block *block = &source->blocks[id];
    struct op op = {OP_BLOCK, block->instructions + block->size, 0, block->address,
                    block->instructions, id, 0};
    script_add(script, &op, source->code + block->code);
}

static void add_phrase(struct script *script, const struct script_source *source, uint32_t index)
{
    uint32_t number = index % MOST_PHRASES;
    uint64_t mark = (source->chunk + 1) << 32 | index;
    GROW_TO(script->phrase_marks, (size_t)number + 1);
    if (UNLIKELY(script->phrase_marks.items[number] != mark)) {
        const struct step_phrase *phrase = &source->phrases[index];
        const uint32_t *ids = source->phrase_blocks + phrase->first_block;
        for (uint32_t i = 0; i < phrase->length; i++)
            define_block(script, source, ids[i]);
        script_add(script, &(struct op){OP_PHRASE, phrase->length * sizeof *ids, .object = number},
                   ids);
        script->phrase_marks.items[number] = mark;
    }
    PUSH(script->words) = number;
}

/* `from` and `to` count instructions from the phrase's start, and may lie outside it. */
static void add_blocks(struct script *script, const struct script_source *source,
                       const struct step_phrase *phrase, int64_t from, int64_t to)
{
    for (uint32_t i = 0; i < phrase->length && to > 0; i++) {
        uint32_t id = source->phrase_blocks[phrase->first_block + i];
        int64_t count = source->blocks[id].instructions;
        if (from < count)
            define_block(script, source, id);
        if (from <= 0 && to >= count)
            PUSH(script->words) = SINGLE_BLOCK | id;
        else if (from < count)
            script_add(script,
                       &(struct op){OP_PART, .size = MIN(to, count), .object = id,
                                    .offset = MAX(from, 0)},
                       NULL);
        from -= count, to -= count;
    }
}

/* Writes a step's instructions from one up to another. With UINT64_MAX for that, its ops too. */
API void write_step(struct script *script, const struct script_source *source, size_t index,
                    uint64_t from, uint64_t to)
{
    const struct step *step = &source->steps[index];
    const uint32_t *at = source->path + (index ? step[-1].path_end : 0);
    const uint32_t *ops = source->ops + (index ? step[-1].ops_end : 0);
    size_t op_words = source->ops + step->ops_end - ops;
    if (!step->instructions && !op_words && step->ending != STEP_FORKS)
        return;
    uint64_t time = step->time + from;
    if (script->tid != step->tid || (step->instructions && script->time != time))
        script_add(script, &(struct op){OP_THREAD, .object = step->tid, .offset = time}, NULL);
    uint64_t end = MIN(to, step->instructions);
    for (uint64_t done = 0; done < end && from < end; at++) {
        const struct step_phrase *phrase = &source->phrases[*at];
        if (LIKELY(done >= from && done + phrase->instructions <= end))
            add_phrase(script, source, *at);
        else if (done + phrase->instructions > from)
            add_blocks(script, source, phrase, from - done, end - done);
        done += phrase->instructions;
    }
    script->tid = step->tid;
    script->time = step->instructions && !step->unrun ? step->time + end : UNKNOWN_TIME;
    if (to != UINT64_MAX)
        return;
    if (step->unrun)
        script_add(script, &(struct op){OP_CUT, .address = step->cut_at}, NULL);
    EXTEND(script->words, ops, op_words);
}

/* `scripts` has one for each of the steps, or NULL. */
API void write_steps(struct script *const *scripts, const struct script_source *source,
                     size_t first, size_t end)
{
    for (size_t index = first; index < end; index++)
        if (scripts[index - first])
            write_step(scripts[index - first], source, index, 0, UINT64_MAX);
}
