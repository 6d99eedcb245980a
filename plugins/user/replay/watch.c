/* Reports the accesses that OP_WATCH asks for. Without one, no block has a callback for them. */
#include "replay.h"

enum { ROWS = 2048, MOST_COMPARED = 1 << 16, WIDEST = sizeof(uint64_t) };

unsigned watching;

static struct memory_change *ranges, *ranges_end; /* each with its start and its size */
static struct watched_access rows[ROWS], *rows_end = rows;
static uint64_t reports;

void send_accesses(void)
{
    if (rows_end > rows)
        answer((struct op){OP_ACCESSES, .bytes = (rows_end - rows) * sizeof *rows}, rows);
    rows_end = rows;
}

static bool is_watched(uint64_t address, uint64_t size)
{
    for (const struct memory_change *each = ranges; each < ranges_end; each++)
        if (address - each->first < each->second || each->first - address < size)
            return true;
    return ranges == ranges_end;
}

static void report(struct watched_access row)
{
    reports++;
    row.tid = present_thread();
    *rows_end++ = row;
    if (rows_end == rows + ROWS)
        send_accesses();
}

static void on_access(uint32_t header, uint64_t address, uint64_t value)
{
    uint32_t detail = WIDE_DETAIL(header);
    if ((detail & 1 || watching & WATCH_LOADS) && is_watched(address, ACCESS_SIZE(detail)))
        report((struct watched_access){block_time() + (detail >> 4), address,
                                       value & ACCESS_MASK(detail), 0, ACCESS_SIZE(detail),
                                       detail & 1, !(detail & ACCESS_UNKNOWN), SEEN_BY_QEMU});
}

static void report_bytes(uint64_t time, uint64_t address, const uint8_t *bytes, size_t size,
                         enum seen_by seen_by)
{
    for (size_t step; size; address += step, bytes += step, size -= step) {
        uint64_t value = 0;
        memcpy(&value, bytes, step = size >= WIDEST ? WIDEST : size >= 4 ? 4 : smaller(size, 2));
        if (is_watched(address, step))
            report((struct watched_access){time, address, value, 0, step, true, true, seen_by});
    }
}

void report_write(const struct op *op)
{
    if (watching & WATCH_SCRIPT && is_watched(op->address, op->bytes))
        report_bytes((present_time() ?: 1) - 1, op->address, (const uint8_t *)(op + 1), op->bytes,
                     SEEN_BY_SCRIPT);
}

/* ---- An instruction that QEMU may not report shows by what it changes ---- */

static struct {
    uint64_t reports;
    uint32_t index, predicated; /* the instruction's word, if it is one of those */
    uint8_t bytes[MOST_COMPARED];
} before;
bool is_comparing;

static void read_ranges(uint8_t *bytes)
{
    for (const struct memory_change *each = ranges; each < ranges_end; bytes += each++->second) {
        size_t count = guest_read(each->first, bytes, each->second);
        memset(bytes + count, 0, each->second - count);
    }
}

static bool can_compare(void)
{
    uint64_t total = 0;
    for (const struct memory_change *each = ranges; each < ranges_end; each++)
        total += smaller(each->second, MOST_COMPARED + 1);
    return total && total <= MOST_COMPARED;
}

static void before_unreported(UNUSED unsigned vcpu, void *index)
{
    if (store_marks)
        store_marks[STORE_MARKS] = true;
    if (!(is_comparing = can_compare()))
        return;
    before.index = (uintptr_t)index, before.reports = reports, before.predicated = 0;
    read_ranges(before.bytes);
}

static void before_predicated(UNUSED unsigned vcpu, void *word_and_index)
{
    is_comparing = true;
    before.index = (uintptr_t)word_and_index, before.reports = reports;
    before.predicated = (uintptr_t)word_and_index >> 32;
}

static void report_changes(void)
{
    static uint8_t now[MOST_COMPARED];
    read_ranges(now);
    size_t at = 0;
    for (const struct memory_change *each = ranges; each < ranges_end; at += each++->second) {
        size_t first = at, end = at + each->second;
        while (first < end && now[first] == before.bytes[first])
            first++;
        while (first < end && now[end - 1] == before.bytes[end - 1])
            end--;
        report_bytes(block_time() + before.index, each->first + first - at, now + first, end - first,
                     SEEN_BY_CHANGE);
    }
}

void finish_instruction(void)
{
    if (self.zeroing)
        finish_zeroing();
    bool is_unreported = is_comparing && reports == before.reports;
    if (is_unreported && before.predicated)
        write_predicated(before.index, before.predicated);
    else if (is_unreported)
        report_changes();
    is_comparing = false;
}

static void after_unreported(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    finish_instruction();
}

bool watch_instruction(struct qemu_instruction *it, size_t index, const uint8_t *bytes, size_t size)
{
    static bool follows_unreported;
    if (follows_unreported && index)
        call_at_instruction(it, after_unreported, 0);
    bool is_reconstructed = watch_accesses(it, index, bytes, size);
    uint32_t word = 0;
    memcpy(&word, bytes, smaller(size, sizeof word));
    /* One with no bytes is a helper of Arm's kernel, such as cmpxchg, which QEMU does itself. */
    follows_unreported = !size || verdict_on(bytes, size, guest->memory.unreported);
    if (is_in_stub() && index)
        call_at_instruction(it, find_predicates, 0);
    else if (follows_unreported && is_predicated(word))
        call_at_instruction(it, before_predicated, (uintptr_t)word << 32 | index);
    else if (follows_unreported)
        call_at_instruction(it, before_unreported, index);
    return is_reconstructed || follows_unreported;
}

/* ---- Switching ---- */

static uint64_t first_sp;

static void hide_environment(void)
{
    static bool is_hidden;
    if (is_hidden || !first_sp || !(watching & WATCH_HIDES_ENVIRONMENT))
        return;
    is_hidden = true;
    guard_environment(first_sp);
}

void note_first_stack(void)
{
    first_sp = first_sp ?: guest_sp();
    hide_environment();
}

/* A syscall came first, since QEMU 7.2 then disarms the callbacks that it is about to free. */
static void translate_for_watch(UNUSED int64_t result)
{
    translate_again(forget_translations);
}

static void map_marks(const struct op *op)
{
    if (store_marks)
        munmap(store_marks, STORE_MARKS + 1);
    store_marks = op->flags & WATCH_MARKS ? mmap(NULL, STORE_MARKS + 1, PROT_READ | PROT_WRITE,
                                                 MAP_SHARED, shared_pool, op->offset)
                                          : NULL;
    if (store_marks == MAP_FAILED)
        fail(FAILURE_MAPPING, errno, 0);
}

void change_watch(const struct op *op)
{
    send_accesses();
    ranges = memcpy(realloc(ranges, op->bytes + 1), op + 1, op->bytes);
    ranges_end = ranges + op->bytes / sizeof *ranges;
    divert_accesses(on_access, ranges, ranges_end, op->flags & WATCH_LOADS);
    if (watching != op->flags) {
        map_marks(op);
        make_syscall("getpid", (uint64_t[6]){0}, translate_for_watch);
        probe_predicates();
    }
    watching = op->flags;
    hide_environment();
}
