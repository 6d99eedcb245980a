/* The blocks in their order, to hold one run against another. Most are compared by their ids. */
#include "engine/observer.h"

/* Blocks that one thread ran in a row. */
struct logged_row {
    uint64_t end_time;
    uint32_t blocks;
    uint32_t lacking; /* instructions at the end of the last one, which did not run */
};

struct run_log {
    VECTOR(uint32_t) ids;
    VECTOR(struct logged_row) rows;
    VECTOR(uint32_t) twins; /* by block: 1 plus the other log's block that equals it */
    size_t id, row;         /* the first that are not yet compared */
    uint32_t instruction;   /* likewise, in that block */
    uint64_t since;         /* earlier instructions are not compared */
    bool is_finished;       /* until then, the last block may yet be cut */
};

static void add_row(struct run_log *self, const struct thread *thread, size_t first)
{
    if (thread->state.clock > self->since)
        PUSH(self->rows) = (struct logged_row){thread->state.clock, self->ids.count - first, 0};
    else
        self->ids.count = first;
}

static void on_blocks(void *state, struct engine *engine, struct thread *thread, const uint32_t *at,
                      const uint32_t *end)
{
    struct run_log *self = state;
    size_t first = self->ids.count;
    EXTEND(self->ids, at, end - at);
    add_row(self, thread, first);
}

static void on_phrases(void *state, struct engine *engine, struct thread *thread,
                       const uint32_t *at, const uint32_t *end)
{
    struct run_log *self = state;
    size_t first = self->ids.count;
    for (; at < end; at++) {
        const struct phrase *phrase = &engine->phrases.items[*at];
        EXTEND(self->ids, blocks_of(engine, phrase), phrase->length);
    }
    add_row(self, thread, first);
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    struct run_log *self = state;
    uint32_t id = thread->state.last_block;
    if (self->id < self->ids.count && LAST(self->ids) == id)
        LAST(self->rows).lacking = engine->blocks.items[id].instructions - executed;
}

OBSERVER(run_log, .on_blocks = on_blocks, .on_phrases = on_phrases, .on_cut = on_cut)

struct log_side {
    const struct engine *engine;
    struct run_log *log;
};

INLINE struct logged_row *row_of(struct log_side it)
{
    return &it.log->rows.items[it.log->row];
}

INLINE const struct block *next_block(struct log_side it)
{
    return &it.engine->blocks.items[it.log->ids.items[it.log->id]];
}

INLINE bool has_more(struct log_side it)
{
    return it.log->id + !it.log->is_finished < it.log->ids.count;
}

INLINE uint32_t left_in_block(struct log_side it)
{
    uint32_t lacking = row_of(it)->blocks == 1 ? row_of(it)->lacking : 0;
    return next_block(it)->instructions - lacking - it.log->instruction;
}

INLINE void advance(struct log_side it, uint32_t instructions)
{
    it.log->instruction += instructions;
    if (!left_in_block(it)) {
        it.log->instruction = 0, it.log->id++;
        it.log->row += !--row_of(it)->blocks;
    }
}

/* Of the next instruction. It takes a look at each block that the row still has. */
API uint64_t run_log_time(const struct engine *engine, struct run_log *log)
{
    const struct logged_row *row = &log->rows.items[log->row];
    uint64_t time = row->end_time + log->instruction;
    for (uint32_t i = 0; i < row->blocks; i++)
        time -= engine->blocks.items[log->ids.items[log->id + i]].instructions;
    return time;
}

static void skip_early(struct log_side it)
{
    while (it.log->since && has_more(it)) {
        uint64_t time = run_log_time(it.engine, it.log);
        if (time >= it.log->since)
            it.log->since = 0;
        size_t row = it.log->row;
        while (row == it.log->row && time < it.log->since && has_more(it)) {
            uint32_t early = MIN(left_in_block(it), it.log->since - time);
            advance(it, early), time += early;
        }
    }
}

/* All but the last block of a row ran whole. */
INLINE void skip_twins(struct log_side ours, struct log_side theirs)
{
    const uint32_t *a = ours.log->ids.items + ours.log->id, *twins = ours.log->twins.items;
    const uint32_t *b = theirs.log->ids.items + theirs.log->id;
    uint32_t equal = 0, most = MIN(row_of(ours)->blocks, row_of(theirs)->blocks) - 1;
    while (equal < most && twins[a[equal]] == b[equal] + 1)
        equal++;
    ours.log->id += equal, row_of(ours)->blocks -= equal;
    theirs.log->id += equal, row_of(theirs)->blocks -= equal;
}

struct code_cursor {
    uint64_t address;
    const uint8_t *length, *bytes;
};

INLINE void step_over(struct code_cursor *it)
{
    it->address += *it->length, it->bytes += *it->length++;
}

static struct code_cursor code_of(struct log_side it)
{
    const uint8_t *lengths = it.engine->code.items + next_block(it)->code;
    struct code_cursor code = {next_block(it)->address, lengths,
                               lengths + next_block(it)->instructions};
    for (uint32_t i = 0; i < it.log->instruction; i++)
        step_over(&code);
    return code;
}

static uint32_t count_equal(struct log_side ours, struct log_side theirs, uint32_t most)
{
    struct code_cursor a = code_of(ours), b = code_of(theirs);
    for (uint32_t i = 0; i < most; i++, step_over(&a), step_over(&b))
        if (a.address != b.address || *a.length != *b.length || memcmp(a.bytes, b.bytes, *a.length))
            return i;
    if (most == next_block(ours)->instructions && most == next_block(theirs)->instructions)
        ours.log->twins.items[ours.log->ids.items[ours.log->id]] =
            theirs.log->ids.items[theirs.log->id] + 1;
    return most;
}

/* A row's time is known at its end, and both logs have one end before each record. */
INLINE bool times_agree(struct log_side ours, struct log_side theirs)
{
    return row_of(ours)->blocks > 1 || row_of(theirs)->blocks > 1 ||
           run_log_time(ours.engine, ours.log) == run_log_time(theirs.engine, theirs.log);
}

static void drop_compared(struct run_log *log)
{
    if (!log->id || log->id < log->ids.count / 2)
        return;
    log->ids.count -= log->id, log->rows.count -= log->row;
    memmove(log->ids.items, log->ids.items + log->id, log->ids.count * sizeof *log->ids.items);
    memmove(log->rows.items, log->rows.items + log->row, log->rows.count * sizeof *log->rows.items);
    log->id = log->row = 0;
}

/* Goes past the instructions that have the same address, bytes and time in both logs, wherever QEMU
 * cut them into blocks. Returns false if both then stand at ones that differ. */
API bool run_logs_agree(const struct engine *engine, struct run_log *log,
                        const struct engine *other_engine, struct run_log *other)
{
    struct log_side ours = {engine, log}, theirs = {other_engine, other};
    GROW_TO(log->twins, engine->blocks.count);
    skip_early(ours), skip_early(theirs);
    bool agree = true;
    while (agree && has_more(ours) && has_more(theirs)) {
        if (!log->instruction && !other->instruction)
            skip_twins(ours, theirs);
        uint32_t most = MIN(left_in_block(ours), left_in_block(theirs));
        uint32_t equal = times_agree(ours, theirs) ? count_equal(ours, theirs, most) : 0;
        advance(ours, equal), advance(theirs, equal);
        agree = equal == most;
    }
    drop_compared(log), drop_compared(other);
    return agree;
}

/* Forgets whole rows, but keeps at least so many blocks. */
API void run_log_keep_first(struct run_log *log, size_t blocks)
{
    while (log->rows.count > log->row &&
           log->ids.count - LAST(log->rows).blocks >= log->id + blocks)
        log->ids.count -= LAST(log->rows).blocks, log->rows.count--;
}
