/* Puts what a replay has reported among a chunk's events, just where --mem would have. */
#include "engine/observers/steps.h"
#include "engine/stacks/code.h"

enum { ENOUGH_WORDS = 1 << 20 };

struct access_queue {
    const struct watched_access *next, *end;
};

struct merger {
    VECTOR(uint32_t) words;
    const uint32_t *next, *end; /* of the phrased events, which the steps have found sound */
    const struct op *input;
    const uint8_t *input_bytes;
    uint64_t low, span; /* of the kernel's stores that are wanted, as in struct memory_rules */
    uint64_t time;
    uint32_t path, step; /* how far it is in their tables */
    bool with_stores;
};

INLINE void add_access(struct merger *self, uint32_t detail, uint64_t address, uint64_t value)
{
    RESERVE(self->words, ACCESS_WORDS);
    uint32_t *at = self->words.items + self->words.count;
    *at = HEADER(REC_ACCESS, detail & WIDE_DETAILS, ACCESS_WORDS - 1);
    *(struct access *)(at + 1) = (struct access){address, value};
    self->words.count += ACCESS_WORDS;
}

static void add_kernels_store(struct merger *self, uint64_t address, const uint8_t *bytes,
                              size_t size)
{
    while (size) {
        unsigned size_log2 = size >= 8 ? 3 : size >= 4 ? 2 : size >> 1, step = 1 << size_log2;
        uint64_t value = 0;
        memcpy(&value, bytes, step);
        if (address - self->low <= self->span || self->low - address < step)
            add_access(self, ACCESS_DETAIL(0, size_log2, true), address, value);
        address += step, bytes += step, size -= step;
    }
}

static void take_input(struct merger *self)
{
    const struct op *op = self->input++;
    const uint8_t *bytes = self->input_bytes;
    self->input_bytes += op->bytes;
    if (self->with_stores && op->kind == OP_WRITE && op->flags & WRITE_IS_STORE)
        add_kernels_store(self, op->address, bytes, op->bytes);
}

static void take_phrase(struct merger *self, const struct script_source *source,
                        struct access_queue *queues, const uint32_t *queue_of_step)
{
    const struct step *step = &source->steps[self->step];
    while (step->path_end <= self->path)
        step++, self->step++;
    if (self->path == (self->step ? step[-1].path_end : 0))
        self->time = step->time;
    const struct step_phrase *phrase = &source->phrases[source->path[self->path++]];
    const uint32_t *ids = source->phrase_blocks + phrase->first_block;
    struct access_queue *queue = &queues[queue_of_step[self->step]];
    const struct watched_access *row = queue->next;
    uint64_t time = self->time, step_end = step->time + step->instructions + 1 - MAX(step->unrun, 1);
    self->time += phrase->instructions;
    if (row == queue->end || row->time >= self->time) {
        EXTEND(self->words, ids, phrase->length);
        return;
    }
    for (uint32_t i = 0; i < phrase->length; i++) {
        uint64_t block_end = time + source->blocks[ids[i]].instructions;
        PUSH(self->words) = ids[i];
        for (; row < queue->end && row->time < MIN(block_end, step_end); row++)
            add_access(self,
                       ACCESS_DETAIL(row->time - time, __builtin_ctz(row->size | 8), row->is_store) |
                           (row->has_value ? 0 : ACCESS_UNKNOWN),
                       row->address, row->value);
        time = block_end;
    }
    queue->next = row;
}

/* Goes on up to an index of the path. False if it has stopped earlier, with enough words. */
API bool merge_events(struct merger *self, const struct script_source *source,
                      struct access_queue *queues, const uint32_t *queue_of_step, uint32_t path_end)
{
    while (self->next < self->end) {
        if (self->words.count >= ENOUGH_WORDS)
            return false;
        uint32_t word = *self->next, size = 1 + (word & RECORD_FLAG ? HEADER_WORDS(word) : 0);
        if (!(word & RECORD_FLAG) || is_phrase_header(word)) {
            if (self->path == path_end)
                break;
            take_phrase(self, source, queues, queue_of_step);
        } else if (HEADER_KIND(word) == REC_INPUT) {
            take_input(self);
        } else {
            EXTEND(self->words, self->next, size);
        }
        self->next += size;
    }
    return true;
}
