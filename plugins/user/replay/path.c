/* Checks each block against the recorded path, and stops the vCPU where that has an op.
 *
 * QEMU may cut the code into other blocks than it did then. One that is too long is left before it
 * runs, and translated again with a limit. */
#include "replay.h"

/* Its code is the instructions' lengths, then their bytes. */
struct code {
    uint64_t address;
    uint32_t key, instructions, size;
    uint32_t with_tail; /* of a translation: its instructions, and one that QEMU may have dropped */
    uint8_t code[];
};

/* A key is odd. With none, a block takes the slow path. */
struct entry {
    uint32_t key, block;
};

enum { ENTRIES = 4096, NO_KEY = 0, NEVER_FITS = 2 };

struct table {
    struct code **items;
    size_t count;
};

static struct table recorded, translated;
static struct {
    uint32_t length, instructions;
    struct entry entries[PHRASE_BLOCKS];
} phrases[MOST_PHRASES];

/* What is to run next. The last entry has no key, and may be cut short. */
static struct entry entries[ENTRIES + PHRASE_BLOCKS], *cursor = entries, *end = entries;
static uint32_t done, last_instructions; /* of the entries at the cursor and the end */
static bool op_follows = true;
static uint64_t end_time;
static struct {
    const struct entry *cursor;
    uint32_t instructions;
} slow_block; /* the last that took the slow path; any other is a whole entry */
static const struct entry *timed; /* an entry whose time is known, until they change */
static uint64_t timed_at;
static uint32_t next_id;

/* ---- Code ---- */

static struct code *add_code(struct table *table, size_t id, uint64_t address,
                             uint32_t instructions, const uint8_t *code, uint32_t size)
{
    if (id >= table->count) {
        size_t count = 2 * (id + 1);
        table->items = realloc(table->items, count * sizeof *table->items);
        memset(table->items + table->count, 0, (count - table->count) * sizeof *table->items);
        table->count = count;
    }
    struct code *it = realloc(table->items[id], sizeof *it + instructions + size);
    table->items[id] = it;
    uint32_t key = checksum(address, code, instructions + size) | 1;
    *it = (struct code){address, key, instructions, size, instructions};
    memcpy(it->code, code, instructions + size);
    return it;
}

static const struct code *code_of(uint64_t block)
{
    if (block >= recorded.count || !recorded.items[block])
        fail(FAILURE_SCRIPT, 0, 0);
    return recorded.items[block];
}

static uint32_t offset_of(const struct code *block, uint32_t instruction)
{
    uint32_t offset = 0;
    while (instruction)
        offset += block->code[--instruction];
    return offset;
}

/* Gives the block's length if no instruction starts there. */
static uint32_t instruction_at(const struct code *block, uint64_t address)
{
    uint32_t index = 0;
    for (uint64_t at = block->address; index < block->instructions && at != address;)
        at += block->code[index++];
    return index;
}

static void define(const struct op *op)
{
    const uint32_t *ids = (const uint32_t *)(op + 1);
    if (op->kind == (OP_FLAG | OP_BLOCK)) {
        add_code(&recorded, op->object, op->address, op->size, (const uint8_t *)ids,
                 op->bytes - op->size);
        return;
    }
    __auto_type phrase = &phrases[op->object % MOST_PHRASES];
    phrase->length = smaller(op->bytes / sizeof *ids, PHRASE_BLOCKS);
    phrase->instructions = 0;
    for (uint32_t i = 0; i < phrase->length; i++) {
        phrase->entries[i] = (struct entry){code_of(ids[i])->key, ids[i]};
        phrase->instructions += code_of(ids[i])->instructions;
    }
}

/* ---- The entries ---- */

static uint32_t length_of(const struct entry *entry)
{
    return entry == end - 1 ? last_instructions : code_of(entry->block)->instructions;
}

uint64_t present_time(void)
{
    uint64_t time = end_time + done;
    for (const struct entry *each = cursor; each < end; each++)
        time -= each == end - 1 ? last_instructions : recorded.items[each->block]->instructions;
    return time;
}

uint64_t block_time(void)
{
    if (!timed || timed > cursor)
        timed = cursor, timed_at = present_time() - done;
    for (; timed < cursor; timed++)
        timed_at += length_of(timed);
    return timed_at + done -
           (cursor == slow_block.cursor ? slow_block.instructions : length_of(cursor - 1));
}

static void slow_next_block(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    cursor->key = NO_KEY;
}

void set_time(uint64_t time)
{
    timed = NULL;
    end_time = time;
}

static void add_path(uint32_t word)
{
    if (word & SINGLE_BLOCK) {
        const struct code *block = code_of(word ^ SINGLE_BLOCK);
        *end++ = (struct entry){block->key, word ^ SINGLE_BLOCK};
        end_time += block->instructions;
    } else {
        __auto_type phrase = &phrases[word % MOST_PHRASES];
        memcpy(end, phrase->entries, sizeof phrase->entries);
        end += phrase->length;
        end_time += phrase->instructions;
    }
}

static bool is_path(uint32_t word)
{
    return !(word & OP_FLAG) || word == (OP_FLAG | OP_BLOCK) || word == (OP_FLAG | OP_PHRASE) ||
           word == (OP_FLAG | OP_CUT);
}

/* Reads on, when at most one entry is left. Whether that is cut must be known before it runs. */
static void extend(void)
{
    size_t kept = end - cursor;
    timed = NULL;
    entries[0] = *cursor;
    cursor = entries, end = entries + kept;
    uint32_t word = 0;
    for (op_follows = false; !op_follows && end < entries + ENTRIES;) {
        if (!((word = peek_word()) & OP_FLAG))
            add_path(*(const uint32_t *)take_bytes(sizeof word));
        else if (word == (OP_FLAG | OP_BLOCK) || word == (OP_FLAG | OP_PHRASE))
            define(take_op());
        else
            op_follows = true;
    }
    if (end > entries + kept)
        last_instructions = code_of(end[-1].block)->instructions;
    if (end > entries)
        end[-1].key = NO_KEY;
    if (word == (OP_FLAG | OP_CUT)) {
        uint64_t address = take_op()->address;
        uint32_t index = end > entries ? instruction_at(code_of(end[-1].block), address) : 0;
        if (end > entries && index < last_instructions) {
            end_time -= last_instructions - index;
            last_instructions = index;
        }
    }
}

static void advance(uint32_t instructions)
{
    if ((done += instructions) >= length_of(cursor))
        cursor++, done = 0;
    if (done || cursor == end)
        cursor->key = NO_KEY;
}

/* A part ends where the controller stops, or else its block does. */
void begin_part(const struct op *op)
{
    cursor = entries, end = entries + 1, timed = NULL;
    *cursor = (struct entry){NO_KEY, op->object};
    last_instructions = smaller(op->size, code_of(op->object)->instructions);
    done = smaller(op->offset, last_instructions);
    end_time += last_instructions - done;
    op_follows = false;
}

bool continue_path(void)
{
    for (;;) {
        if (cursor == end || (cursor == end - 1 && !op_follows))
            extend();
        if (cursor < end && done < length_of(cursor))
            break;
        if (cursor < end)
            advance(0);
        else if (!is_path(peek_word()))
            return false;
    }
    cursor->key = NO_KEY;
    bool is_part = done || length_of(cursor) < code_of(cursor->block)->instructions;
    limit_next_block(is_part ? length_of(cursor) - done : 0);
    return true;
}

bool is_path_done(void)
{
    return cursor == end;
}

void on_early_exit(void)
{
    struct entry *entry = done ? cursor : cursor - 1;
    if (is_in_stub() || entry < entries)
        return;
    const struct code *block = code_of(entry->block);
    uint32_t index = instruction_at(block, place_in(self.registers).pc);
    if (index < block->instructions) {
        cursor = entry, done = index;
        cursor->key = NO_KEY;
        self.zeroing = is_comparing = false;
    }
}

/* ---- What runs per block ---- */

static __attribute__((noinline)) void before_block(const struct code *it, bool is_tail)
{
    if (is_in_stub())
        return run_stub();
    if (watching)
        finish_instruction();
    self.block_frame = __builtin_frame_address(0);
    if (self.is_unsettled)
        settle_syscall();
    restore_monitor();
    if (cursor == end - 1 && !op_follows)
        extend();
    if (cursor == end)
        fail(FAILURE_PATH, it->address, 0);
    const struct code *block = code_of(cursor->block);
    uint32_t offset = offset_of(block, done), left = length_of(cursor) - done;
    if (it->address != block->address + offset)
        fail(FAILURE_PATH, it->address, block->address + offset);
    bool may_stop_at_tail = end - cursor <= 2; /* Its callback is in the middle of the block. */
    if (!is_tail && (may_stop_at_tail ? it->with_tail : it->instructions) > left) {
        if (!left)
            advance(0), request_pause();
        keep_monitor();
        leave_block(it->address, left);
    }
    if (memcmp(it->code + it->instructions, block->code + block->instructions + offset,
               smaller(it->size, block->size - offset)))
        fail(FAILURE_CODE, it->address, it->address);
    advance(it->instructions);
    slow_block.cursor = cursor, slow_block.instructions = it->instructions;
    if (cursor == end)
        request_pause();
}

static CACHE_LINE void on_block(UNUSED unsigned vcpu, void *key_and_id)
{
    struct entry *at = cursor;
    if (__builtin_expect(at->key != (uintptr_t)key_and_id >> 32, 0))
        return before_block(translated.items[(uint32_t)(uintptr_t)key_and_id], false);
    cursor = at + 1;
}

static void on_tail(UNUSED unsigned vcpu, void *tail)
{
    before_block(tail, true);
}

static struct code *translate(struct qemu_block *block, size_t first, size_t count, size_t id)
{
    uint8_t code[MAX_INSTRUCTIONS * (1 + MAX_INSTRUCTION_BYTES)], *bytes = code + count;
    for (size_t i = 0; i < count; bytes += code[i++])
        code[i] = copy_instruction(qemu_plugin_tb_get_insn(block, first + i), bytes);
    uint64_t address = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, first));
    return add_code(&translated, id, address, count, code, bytes - code - count);
}

static void watch_code(struct qemu_block *block, size_t first, const struct code *it)
{
    const uint8_t *bytes = it->code + it->instructions;
    for (size_t i = 0; watching && i < it->instructions; bytes += it->code[i++]) {
        struct qemu_instruction *each = qemu_plugin_tb_get_insn(block, first + i);
        if (watch_instruction(each, i, bytes, it->code[i]) && i + 1 == it->instructions)
            call_at_instruction(each, slow_next_block, 0);
    }
}

void forget_translations(void)
{
    next_id = 0;
}

void check_path(struct qemu_block *block)
{
    size_t count = qemu_plugin_tb_n_insns(block), id = next_id++;
    bool has_tail = may_drop_last(block);
    struct code *body = translate(block, 0, count - has_tail, id);
    body->with_tail = count;
    call_at_block(block, on_block, (uintptr_t)(has_tail ? NEVER_FITS : body->key) << 32 | id);
    watch_code(block, 0, body);
    if (!has_tail)
        return;
    const struct code *tail = translate(block, count - 1, 1, next_id++);
    call_at_instruction(last_instruction(block), on_tail, (uintptr_t)tail);
    watch_code(block, count - 1, tail);
}
