/* Cuts a chunk of a replayable recording into steps. The engine says who runs, and at what time. */
#include "steps.h"

#include "engine/observer.h"
#include "engine/stacks/rules.h"

struct steps {
    struct step_tables tables;
    const uint32_t *next; /* the first of the chunk's words that was not looked at */
    uint32_t first_phrase; /* since their numbers last started over */
    struct step present;   /* the thread and its time, there */
    const struct op *inputs, *inputs_end;
    const uint8_t *input_bytes;
    bool is_damaged;
};

static void note_thread(struct steps *self, const struct thread *thread)
{
    const struct thread_state *state = &thread->state;
    self->present = (struct step){
        .time = state->clock, .process_image = state->task.process_image, .tid = state->task.tid};
}

static bool is_present(const struct steps *self, const struct step *step)
{
    return step->process_image == self->present.process_image && step->tid == self->present.tid;
}

static struct step *new_step(struct steps *self)
{
    struct step *step = &PUSH(self->tables.rows);
    *step = self->present;
    step->path_end = self->tables.path.count, step->ops_end = self->tables.ops.count;
    return step;
}

static struct step *step_for(struct steps *self, bool has_path)
{
    struct step_tables *tables = &self->tables;
    struct step *last = tables->rows.count ? &LAST(tables->rows) : NULL;
    if (last && is_present(self, last) && !last->ending) {
        uint32_t first_op = last > tables->rows.items ? last[-1].ops_end : 0;
        bool has_ops = last->unrun || last->signal || last->ops_end > first_op;
        if (!has_path || (!has_ops && last->time + last->instructions == self->present.time))
            return last;
    }
    return new_step(self);
}

/* ---- Paths ---- */

static uint32_t define_step_phrase(struct steps *self, const struct engine *engine,
                                   const uint32_t *record)
{
    struct step_tables *tables = &self->tables;
    if (HEADER_DETAIL(*record) & PHRASE_IS_FIRST)
        self->first_phrase = tables->phrases.count;
    struct step_phrase phrase = {tables->phrase_blocks.count, HEADER_WORDS(*record), 0};
    for (uint32_t i = 1; i <= phrase.length; i++)
        phrase.instructions += engine->blocks.items[record[i]].instructions;
    EXTEND(tables->phrase_blocks, record + 1, phrase.length);
    PUSH(tables->phrases) = phrase;
    return tables->phrases.count - 1;
}

/* The engine has taken these words, so they make sense. */
API void take_path(struct steps *self, const struct engine *engine, const uint32_t *end)
{
    struct step_tables *tables = &self->tables;
    struct step *step = NULL;
    for (const uint32_t *at = self->next; at < end;) {
        uint32_t word = *at, phrase = self->first_phrase + word;
        if (is_phrase_header(word))
            phrase = define_step_phrase(self, engine, at);
        at += 1 + (word & RECORD_FLAG ? HEADER_WORDS(word) : 0);
        if (word & RECORD_FLAG && !is_phrase_header(word))
            continue;
        if ((self->is_damaged |= phrase >= tables->phrases.count))
            break;
        step = step ?: step_for(self, true);
        PUSH(tables->path) = phrase;
        step->instructions += tables->phrases.items[phrase].instructions;
        step->path_end++;
    }
    self->next = end;
}

/* ---- Ops ---- */

static void add_op(struct steps *self, struct op op, const void *bytes)
{
    struct step *step = step_for(self, false);
    step->outputs += op.kind == OP_OUTPUT && op.flags;
    op.kind |= OP_FLAG;
    size_t words = WORDS(sizeof op + op.bytes);
    RESERVE(self->tables.ops, words);
    uint32_t *at = self->tables.ops.items + self->tables.ops.count;
    at[words - 1] = 0;
    memcpy(at, &op, sizeof op);
    if (op.bytes)
        memcpy(at + WORDS(sizeof op), bytes, op.bytes);
    step->ops_end = self->tables.ops.count += words;
}

static void add_input(struct steps *self)
{
    self->is_damaged |= self->inputs == self->inputs_end || self->inputs->kind >= FIRST_SCRIPT_OP;
    if (self->is_damaged)
        return;
    if (self->inputs->kind == OP_SIGNAL)
        new_step(self)->signal = (uint8_t)self->inputs->object;
    else
        add_op(self, *self->inputs, self->input_bytes);
    self->input_bytes += self->inputs++->bytes;
}

/* Other processes' steps may lie between the block and this news of it. */
static void add_cut(struct steps *self, const struct engine *engine, const struct thread *thread,
                    uint64_t address)
{
    struct step *first = self->tables.rows.items, *step = first + self->tables.rows.count;
    if (thread->state.exit & EXIT_RETIRED)
        return;
    const struct block *block = &engine->blocks.items[thread->state.last_block];
    uint32_t index;
    if (!find_instruction(engine, block, address, &index))
        return;
    while (step > first && !is_present(self, step - 1))
        step--;
    if (step-- == first)
        return add_op(self, (struct op){OP_CUT, .address = address,
                                        .size = block->instructions - index}, NULL);
    step->cut_at = address;
    step->unrun = block->instructions - index;
}

static void end_step(struct steps *self, enum step_ending ending, uint32_t argument)
{
    struct step *step = ending == STEP_FORKS ? step_for(self, false) : new_step(self);
    step->ending = ending, step->argument = argument;
}

static bool has_siblings(const struct engine *engine, const struct thread *thread)
{
    uint32_t image = thread->state.task.process_image;
    FOR_EACH(each, engine->threads)
        if (*each != thread && (*each)->state.task.process_image == image)
            return true;
    return false;
}

static void before_record(void *state, struct engine *engine, struct thread *thread,
                          const uint32_t *record)
{
    struct steps *self = state;
    take_path(self, engine, record);
    self->present.time = thread->state.clock;
    uint32_t detail = HEADER_DETAIL(*record);
    const struct syscall_entry *call = &PAYLOAD(struct syscall_entry);
    switch (HEADER_KIND(*record)) {
    case REC_LEFT:
        if (detail == LEFT_UNFINISHED)
            add_cut(self, engine, thread, PAYLOAD(struct place).pc);
        return add_op(self, (struct op){.kind = OP_INTERRUPT}, NULL);
    case REC_PAUSE:
        if (detail & PAUSE_IS_OUTSIDE)
            add_op(self, (struct op){.kind = OP_INTERRUPT}, NULL);
        return;
    case REC_SYSCALL:
        return add_op(self, (struct op){OP_SYSCALL, sizeof call->arguments, .object = call->number},
                      (const char *)call + offsetof(struct syscall_entry, arguments));
    case REC_RESULT:
        return add_op(self, (struct op){OP_RESULT, .object = record[1] | (uint64_t)record[2] << 32},
                      NULL);
    case REC_INPUT:
        return add_input(self);
    case REC_FORK:
        return end_step(self, STEP_FORKS, record[1]);
    case REC_END:
        if (has_siblings(engine, thread))
            return;
        bool by_syscall = !detail && thread->state.in_syscall;
        end_step(self, STEP_ENDS_PROCESS, by_syscall ? thread->state.syscall.number : NO_SYSCALL);
    }
}

static void after_record(void *state, struct engine *engine, struct thread *thread,
                         const uint32_t *record)
{
    take_path(state, engine, record);
    note_thread(state, thread);
}

API void begin_steps(struct steps *self, const struct engine *engine, const uint32_t *words)
{
    self->next = words;
    self->first_phrase = 0;
    if (current_thread(engine))
        note_thread(self, current_thread(engine));
}

OBSERVER(steps, .before_record = before_record, .after_record = after_record)
