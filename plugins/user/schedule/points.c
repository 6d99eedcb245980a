/* Finds the points in a block, and stops a thread at one. A thread can wait only between blocks, so
 * all of a block's points are met before it runs, and it is cut at the one that ends the turn. */
#include "scheduler.h"

#include <fnmatch.h>

struct points {
    uint64_t address;
    uint32_t instructions, kinds, count;
    uint32_t conditions;
    uint16_t mark, shift; /* for the trail; both are 0 in the C library */
    struct point {
        uint16_t index, kind;
        uint32_t key;
    } points[];
};

enum { MOST_LIBRARIES = 8, SHORTEST_QUANTUM = 1 << 15 };

bool shares_memory;

static THREAD_LOCAL struct {
    int64_t left, given; /* instructions, until something is due */
    uint64_t planned;    /* its count at the plan's next switch */
    uint64_t quantum_end;
    uint32_t kinds; /* of the points that matter now */
    uint32_t met;   /* of the next points */
    uint32_t trail; /* the marks of its last two blocks outside the C library */
    uint16_t counter;
    bool is_cut;
} thread;

/* ---- Slices ---- */

/* An instruction takes from a half to two nanoseconds. */
static unsigned slowness(void)
{
    return has_branched ? fixed_draw(0, 3) : 1;
}

void count_instructions(void)
{
    uint64_t count = thread.given - thread.left;
    thread.given = thread.left;
    runner->instructions += count;
    schedule->now += count << slowness() >> 1;
}

static uint32_t kinds_that_matter(void)
{
    if (schedule->plan.is_fixed)
        return schedule->started > 1 ? POINT_PLAIN | POINT_ATOMIC | POINT_SYSCALL : 0;
    if (!rival_priority)
        return 0;
    FOR_EACH_THREAD(each)
        if (each != runner && (each->pid == runner->pid || shares_memory))
            return POINT_PLAIN | POINT_ATOMIC | POINT_SYSCALL;
    return POINT_SYSCALL;
}

void begin_slice(uint64_t deadline)
{
    thread.planned = has_branched ? planned_stop() : NEVER;
    if (schedule->last.from != runner->number || !rival_priority || !thread.quantum_end)
        thread.quantum_end = runner->instructions + schedule->strategy.quantum;
    uint64_t end = smaller(thread.quantum_end, thread.planned);
    uint64_t in_time = (smaller(deadline - schedule->now, INT32_MAX) << 1 >> slowness());
    thread.left = thread.given = smaller(end - smaller(end, runner->instructions), in_time);
    thread.kinds = kinds_that_matter();
}

static void set_counter(void)
{
    uint64_t ticks = virtual_time(CLOCK_MONOTONIC);
    ptrdiff_t first = -(ptrdiff_t)guest->abi.stack_register;
    if (thread.counter == COUNTER_IN_AX_AND_DX) {
        set_guest_register(first, (uint32_t)ticks);
        set_guest_register(first + 2, ticks >> 32);
    } else if (thread.counter >> 8) {
        set_guest_register(first + (thread.counter >> 8), ticks);
    }
    thread.counter = 0;
}

/* One that has used up its quantum may be spinning, and others may do the same. */
void finish_points(void)
{
    count_instructions();
    if (thread.counter)
        set_counter();
    if (rival_priority && runner->instructions >= thread.quantum_end) {
        uint64_t *quantum = &schedule->strategy.quantum;
        step_aside();
        *quantum /= *quantum > SHORTEST_QUANTUM && !schedule->plan.is_fixed ? 2 : 1;
        thread.quantum_end = runner->instructions + *quantum;
    }
}

/* ---- What runs per block ---- */

static uint32_t visit_points(const struct points *it)
{
    uint64_t done = runner->instructions + thread.given - thread.left;
    uint32_t count = 0;
    for (; count < it->count && done + it->points[count].index <= thread.planned; count++)
        if (count >= thread.met && thread.kinds)
            thread.planned = visit_point(it->points[count].key, done + it->points[count].index);
    if (thread.planned < done + it->instructions) {
        thread.met = count;
        return thread.planned - smaller(thread.planned, done);
    }
    thread.met = 0;
    if (thread.left > 0 && thread.planned - done < (uint64_t)thread.left) {
        thread.given -= thread.left - (thread.planned - done);
        thread.left = thread.planned - done;
    }
    return it->instructions;
}

/* All locks share a few instructions, so the way to those tells one use from another. */
static uint32_t site_of(const struct point *point)
{
    enum { SMALLEST_STACK = 2048, IS_SITE = 1 << 30 };
    if (point->kind == POINT_PLAIN)
        return point->key;
    uint64_t way = (uint64_t)thread.trail << 32 | guest_sp() % SMALLEST_STACK << 20 | point->key;
    return mixed(way) % IS_SITE | IS_SITE;
}

static void meet(const struct points *it, const struct point *point)
{
    static uint32_t last_trail;
    uint32_t site = site_of(point);
    if (schedule->plan.is_survey) {
        bool is_first = point->kind != POINT_PLAIN && thread.trail != last_trail;
        survey_site(point->key, site, !it->shift && !is_first);
        last_trail = point->kind == POINT_PLAIN ? last_trail : thread.trail;
    }
    meet_point(point->key, site);
}

/* Gives the instruction before which the turn ends, or the block's length. */
static uint32_t meet_points(const struct points *it)
{
    if (schedule->plan.is_fixed)
        return visit_points(it);
    for (const struct point *each = it->points; each < it->points + it->count; each++) {
        if (thread.met) {
            thread.met--;
        } else if (each->kind & thread.kinds) {
            meet(it, each);
            if (runner->priority < rival_priority) {
                thread.met = each - it->points + 1;
                return each->index;
            }
        }
    }
    return it->instructions;
}

static __attribute__((noinline)) void before_block(const struct points *it)
{
    if (!runner)
        begin_scheduled_thread();
    uint32_t end = thread.is_cut ? it->instructions : meet_points(it);
    if (end < it->instructions) {
        if (!(thread.is_cut = end))
            choose_soon(false);
        restore_conditions(it->conditions);
        leave_block(it->address, end);
    }
    if (thread.is_cut)
        thread.met -= smaller(thread.met, it->count);
    if ((thread.left -= it->instructions) < 0 || thread.is_cut)
        choose_soon(false);
    thread.is_cut = false;
    thread.trail = thread.trail << it->shift | it->mark;
}

static CACHE_LINE void on_block(UNUSED unsigned vcpu, void *data)
{
    const struct points *it = data;
    if (__builtin_expect(thread.left < it->instructions || it->kinds & thread.kinds ||
                         thread.met | thread.is_cut, 0))
        return before_block(it);
    thread.left -= it->instructions;
    thread.trail = thread.trail << it->shift | it->mark;
}

/* A last instruction that QEMU may have dropped counts only when it runs. */
static void on_block_with_tail(unsigned vcpu, void *data)
{
    on_block(vcpu, data);
    thread.left++;
}

static void on_tail(UNUSED unsigned vcpu, UNUSED void *data)
{
    thread.left--;
}

static void on_counter(UNUSED unsigned vcpu, void *counter)
{
    thread.counter = (uintptr_t)counter;
    choose_soon(false);
}

/* ---- Which instructions are points ---- */

static struct memory_change libraries[MOST_LIBRARIES];

/* Its plain accesses are many and guarded by its locks, so most seeds leave them out. */
void note_library(uint64_t start, uint64_t size, int descriptor)
{
    static unsigned count;
    char path[PATH_MAX];
    path_of_descriptor(descriptor, path);
    if (!fnmatch("@(ld-*|libc[.-]*|libpthread[.-]*|libgcc_s.*)", basename(path), FNM_EXTMATCH))
        libraries[count++ % MOST_LIBRARIES] = (struct memory_change){start, size};
}

static bool is_in_library(uint64_t address)
{
    for (struct memory_change *each = libraries; each < libraries + MOST_LIBRARIES; each++)
        if (address - each->first < each->second)
            return true;
    return false;
}

/* Opcodes with a ModRM byte that reach memory, as a bit each: not lea, nop or prefetch. */
static bool x86_has_operand(unsigned map, unsigned opcode)
{
    static const uint16_t HAVE[2][16] = {
        {0x0f0f, 0x0f0f, 0x0f0f, 0x0f0f, 0, 0, 0x0a08, 0, 0x8fff, 0, 0, 0, 0x00c3, 0xff0f, 0,
         0xc0c0},
        {0, 0x00ff, 0xff00, 0, 0xffff, 0xffff, 0xffff, 0xf07f, 0, 0xffff, 0xb838, 0xfdff, 0x00ff,
         0xffff, 0xffff, 0x7fff}};
    return map > 1 || HAVE[map][opcode >> 4] >> (opcode & 15) & 1;
}

static uint32_t x86_kind(const uint8_t *at)
{
    enum { LOCK = 0xf0, ESCAPE = 0x0f, VEX_3 = 0xc4, VEX_2 = 0xc5, SP = 4, BP = 5 };
    bool is_locked = false, is_own = false, is_high = false, is_wide = guest->word_size == 8;
    for (; memchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", *at, 11); at++)
        is_locked |= *at == LOCK, is_own |= (*at & 0xfe) == 0x64;
    if (is_wide && (*at & 0xf0) == 0x40)
        is_high = *at++ & 1;
    unsigned map = *at == ESCAPE || *at == VEX_2 ? 1 : *at == VEX_3 ? at[1] & 3 : 0;
    is_high |= *at == VEX_3 && !(at[1] & 0x20);
    at += *at == VEX_3 ? 3 : *at == VEX_2 ? 2 : map;
    if (at[-!!map] == ESCAPE && (*at == 0x38 || *at == 0x3a))
        map = 2, at++;
    if (!map && (*at & 0xf0) == 0xa0 && (*at & 0xfe) != 0xa8)
        return is_own ? 0 : POINT_PLAIN; /* strings, and moves at a fixed address */
    unsigned mode = at[1] >> 6, base = (at[1] & 7) == SP ? at[2] & 7 : at[1] & 7;
    if (!x86_has_operand(map, *at) || mode == 3)
        return 0;
    if (is_locked || (!map && (*at & 0xfe) == 0x86))
        return POINT_ATOMIC;
    bool is_linkage = !map && *at == 0xff && (at[1] & 0xf7) >= 0x15 && !mode && base == BP;
    bool is_on_stack = !is_high && (base == SP || (base == BP && mode && (int8_t)at[2] < 0));
    return is_own || is_linkage || is_on_stack ? 0 : POINT_PLAIN;
}

static uint32_t kind_of(const uint8_t *bytes, size_t size, unsigned set)
{
    if (verdict_on(bytes, size, guest->abi.instructions))
        return POINT_SYSCALL;
    return guest->traits & TRAIT_X86_HANDLERS ? x86_kind(bytes)
                                              : verdict_on(bytes, size, guest->points[set]);
}

/* It does not depend on where the code was loaded. */
static uint32_t key_of(uint64_t address, const uint8_t *bytes, size_t size)
{
    return checksum(address % PAGE, bytes, size) % (POINT_KEYS - 1) + 1;
}

/* A survey sees only some schedules, so some seeds take no notice of it. */
static bool is_point(uint32_t kind, uint32_t key, bool is_library)
{
    enum { LIBRARY_SEEDS = 8, DOUBTING_SEEDS = 8 };
    const struct plan *plan = &schedule->plan;
    if (!has_branched)
        return kind != POINT_PLAIN || !is_library;
    bool is_aimed = key == plan->held || key == plan->awaited;
    unsigned learned = plan->held || fixed_draw(2, DOUBTING_SEEDS) ? plan->learned[key] : 0;
    if (is_aimed || (kind != POINT_PLAIN && (!learned || learned & LEARNED_SHARED)))
        return true;
    if (is_library && (plan->is_survey || fixed_draw(1, LIBRARY_SEEDS)))
        return false;
    return !learned || learned & LEARNED_UNORDERED || (learned & LEARNED_SHARED && fixed_draw(3, 2));
}

static unsigned set_of(const struct qemu_block *block)
{
    for (size_t i = 0; guest->long_prefix && i < qemu_plugin_tb_n_insns(block); i++)
        if (qemu_plugin_insn_size(qemu_plugin_tb_get_insn(block, i)) == 2)
            return 1;
    return guest->long_prefix && block_address(block) & 2;
}

void watch_points(struct qemu_block *block)
{
    size_t count = qemu_plugin_tb_n_insns(block);
    struct points *it = calloc(1, sizeof *it + count * sizeof *it->points);
    it->address = block_address(block), it->instructions = count;
    it->conditions = pending_conditions();
    bool is_library = is_in_library(it->address);
    if (!is_library)
        it->mark = it->address % PAGE, it->shift = 16;
    unsigned set = set_of(block);
    uint8_t bytes[MAX_INSTRUCTION_BYTES + 8] = {0};
    for (size_t i = 0; i < count; i++) {
        struct qemu_instruction *instruction = qemu_plugin_tb_get_insn(block, i);
        size_t size = copy_instruction(instruction, bytes);
        uint64_t address = qemu_plugin_insn_vaddr(instruction);
        uint32_t kind = kind_of(bytes, size, set), key = key_of(address, bytes, size);
        if (kind && is_point(kind, key, is_library)) {
            it->points[it->count++] = (struct point){i, kind, key};
            it->kinds |= kind;
        }
        if (kind && schedule->plan.is_survey)
            survey_instruction(instruction, key, kind, is_library);
    }
    call_at_block(block, may_drop_last(block) ? on_block_with_tail : on_block, (uintptr_t)it);
    if (may_drop_last(block))
        call_at_instruction(last_instruction(block), on_tail, 0);
    uintptr_t counter = verdict_on_last(block, guest->inputs.counters);
    if (counter == COUNTER_IN_RD)
        counter |= ((bytes[0] >> 7 | bytes[1] << 1) & 31) << 8;
    if (counter > COUNTER_OTHER)
        call_at_instruction(last_instruction(block), on_counter, counter);
}
