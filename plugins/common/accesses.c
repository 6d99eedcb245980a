/* Records memory accesses. QEMU calls back after each, so its value is what memory now holds. */
#include "common.h"
#include "user/record/record.h"

#define UNTAGGED 0x00ffffffffffffffull /* Arm ignores a pointer's top byte. */
#define DETAIL_BITS(detail) ((uint32_t)(detail) << 13)

enum { WIDEST = 8, LARGEST_ZEROING = 2048, LINE = 64, NEAR_LINES = 4096 };

static uint64_t low, span; /* of the accesses to look at, as in struct memory_rules */
static struct environment *environment; /* in user mode */
static uint64_t environment_low, environment_span;
static THREAD_LOCAL uint64_t traffic[2];
static access_taker *taker;
uint8_t *store_marks;
static bool is_near[NEAR_LINES]; /* by the low bits of its number: a wanted range may touch it */
static int watched_kinds = WATCH_LOADS_AND_STORES;

static void refill_and_access(uint32_t header, uint64_t address, uint64_t value);

static inline void write_access(uint32_t header, uint64_t address, uint64_t value)
{
    struct ring *ring = &self.slot->events;
    uint32_t *at = LOAD(ring->cursor);
    if (__builtin_expect(at >= ring->room, 0))
        return refill_and_access(header, address, value);
    prefetch_for_writing(at + 256); /* Accesses fill the ring faster than the hardware guesses. */
    at[0] = header;
    *(struct access *)(at + 1) = (struct access){address, value};
    PUBLISH(ring->cursor, at + ACCESS_WORDS);
}

static RARE void refill_and_access(uint32_t header, uint64_t address, uint64_t value)
{
    if (taker)
        taker(header, address, value);
    else if (stream_refill())
        write_access(header, address, value);
}

void divert_accesses(access_taker *to, const struct memory_change *ranges,
                     const struct memory_change *end, bool with_loads)
{
    uint64_t last = ranges < end ? 0 : UINT64_MAX;
    memset(is_near, ranges == end, sizeof is_near);
    for (low = ~last; ranges < end; ranges++) {
        uint64_t own_last = ranges->first + ranges->second - 1, line = ranges->first / LINE;
        low = smaller(low, ranges->first), last = last < own_last ? own_last : last;
        for (uint64_t i = 0; i <= smaller(own_last / LINE - line, NEAR_LINES); i++)
            is_near[(line + i) % NEAR_LINES] = true;
    }
    taker = to, span = last - low;
    watched_kinds = with_loads ? WATCH_LOADS_AND_STORES : WATCH_ONLY_STORES;
}

static inline bool is_wanted(uint64_t address, size_t size)
{
    return address - low <= span || low - address < size;
}

static inline void mark_store(uint64_t address)
{
    store_marks[address / WIDEST % STORE_MARKS] = true;
}

void guard_environment(uint64_t sp)
{
    environment = initial_environment(sp);
    environment_low = environment->low, environment_span = environment->span;
}

void inspect_all_accesses(void)
{
    low = environment_low = 0, span = environment_span = UINT64_MAX;
}

static __attribute__((noinline)) void write_without_secrets(uint32_t header, uint64_t address,
                                                            uint64_t value)
{
    uint32_t detail = HEADER_DETAIL(header), size = ACCESS_SIZE(detail);
    value &= ACCESS_MASK(detail);
    unsigned secrets = qemu.is_system
                           ? machine_secret_bytes(address, size, value, detail & 1)
                           : secret_bytes(environment, address, size, value, detail & 1, false);
    if (LOAD(has_private_bytes) || private_result) {
        const struct memory_rules *rules = &guest->memory;
        if (!qemu.is_system)
            secrets |= private_bytes(address & UNTAGGED, size, value, detail & 1);
        if (address - rules->low > rules->span && rules->low - address >= size)
            return;
    }
    if (!secrets)
        return write_access(header, address, value);
    if (secrets == (1u << size) - 1)
        return write_access(header | DETAIL_BITS(ACCESS_UNKNOWN), address, 0);
    header &= ~DETAIL_BITS(ACCESS_DETAIL(0, 3, 0));
    for (; size--; address++, value >>= 8, secrets >>= 1)
        write_access(header | DETAIL_BITS(secrets & 1 ? ACCESS_UNKNOWN : 0), address,
                     secrets & 1 ? 0 : (uint8_t)value);
}

/* Cuts any size into pieces that a record can hold. */
static void write_pieces(uint32_t header, uint64_t address, const uint8_t *bytes, size_t size)
{
    while (size) {
        unsigned size_log2 = size >= 8 ? 3 : size >= 4 ? 2 : size >> 1, step = 1 << size_log2;
        uint64_t value = 0;
        memcpy(&value, bytes, step);
        if (is_wanted(address, step) || private_result)
            write_without_secrets(header | DETAIL_BITS(ACCESS_DETAIL(0, size_log2, 0)), address,
                                  value);
        address += step, bytes += step, size -= step;
    }
}

void write_unseen(size_t instruction, bool is_store, uint64_t address, const void *bytes,
                  size_t size)
{
    traffic[is_store] += size;
    for (uint64_t at = address & -WIDEST; store_marks && at < address + size; at += WIDEST)
        mark_store(at);
    write_pieces(ACCESS_HEADER | DETAIL_BITS(ACCESS_DETAIL(instruction, 0, is_store)), address,
                 bytes, size);
}

void write_contents(uint64_t address, uint64_t size)
{
    uint8_t bytes[4 * PAGE];
    if (keeps_inputs)
        log_store(address, size);
    if (!record_accesses)
        return;
    for (size_t count; size && (count = guest_read(address, bytes, smaller(size, sizeof bytes)));) {
        write_unseen(0, true, address, bytes, count);
        address += count, size -= count;
    }
}

bool take_traffic(struct memory_change *change)
{
    *change = (struct memory_change){traffic[0], traffic[1]};
    traffic[0] = traffic[1] = 0;
    return change->first || change->second;
}

/* ---- What runs per access ---- */

/* Asking QEMU what an access is takes two calls, and a guest has only a few kinds. */
struct kind {
    uint32_t access; /* never 0, since it says whether it loads or stores */
    uint16_t detail;
    uint8_t size, is_store;
} __attribute__((aligned(8)));

static _Atomic struct kind kinds[256];

static inline _Atomic struct kind *slot_of(uint32_t access)
{
    return &kinds[access * 0x9e3779b1u >> 24];
}

static RARE struct kind learn_kind(uint32_t access)
{
    unsigned size_log2 = qemu_plugin_mem_size_shift(access);
    bool is_store = qemu_plugin_mem_is_store(access);
    struct kind kind = {access, ACCESS_DETAIL(0, size_log2 & 3, is_store), 1 << size_log2,
                        is_store};
    *slot_of(access) = kind;
    return kind;
}

static inline struct kind kind_of(uint32_t access)
{
    struct kind kind = LOAD(*slot_of(access));
    return __builtin_expect(kind.access == access, 1) ? kind : learn_kind(access);
}

static __attribute__((noinline)) void on_odd_access(uint32_t access, uint64_t address, void *header)
{
    struct kind kind = kind_of(access);
    traffic[kind.is_store] += kind.size;
    write_pieces((uintptr_t)header | DETAIL_BITS(kind.is_store), address,
                 host_address(address & UNTAGGED), kind.size);
}

static void on_access(UNUSED unsigned vcpu, uint32_t access, uint64_t address, void *header)
{
    struct kind kind = LOAD(*slot_of(access));
    /* Reading a whole word needs no branch on the size, but must not touch the next page. */
    if (__builtin_expect(kind.access != access || kind.size > WIDEST ||
                         address % PAGE > PAGE - WIDEST, 0))
        return on_odd_access(access, address, header);
    traffic[kind.is_store] += kind.size;
    if (!is_wanted(address, kind.size))
        return;
    uint64_t value;
    memcpy(&value, host_address(address & UNTAGGED), sizeof value);
    if (__builtin_expect(address - environment_low <= environment_span ||
                         LOAD(*echo_of(value)) == value, 0))
        return write_without_secrets((uintptr_t)header | DETAIL_BITS(kind.detail), address, value);
    write_access((uintptr_t)header | DETAIL_BITS(kind.detail), address, value);
}

static __attribute__((noinline)) void on_odd_store(uint32_t access, uint64_t address, void *header)
{
    for (uint64_t at = address & -WIDEST; at < address + kind_of(access).size; at += WIDEST)
        mark_store(at);
    on_access(0, access, address, header);
}

/* Most stores lie in one word. */
static CACHE_LINE void on_marked_store(UNUSED unsigned vcpu, uint32_t access, uint64_t address,
                                       void *header)
{
    struct kind kind = LOAD(*slot_of(access));
    if (__builtin_expect(kind.access != access || address % WIDEST + kind.size > WIDEST ||
                         is_near[address / LINE % NEAR_LINES], 0))
        return on_odd_store(access, address, header);
    mark_store(address);
}

static void on_machine_access(UNUSED unsigned vcpu, uint32_t access, uint64_t address, void *data)
{
    struct kind kind = kind_of(access);
    traffic[kind.is_store] += kind.size;
    if (!is_wanted(address, kind.size))
        return;
    uint64_t value[2] = {0, 0};
    uint32_t header = (uintptr_t)data;
    if (kind.size > sizeof value)
        return;
    if (!value_of_access(access, address, kind.size, value))
        header |= DETAIL_BITS(ACCESS_UNKNOWN);
    if (kind.size <= WIDEST)
        write_without_secrets(header | DETAIL_BITS(kind.detail), address, *value);
    else
        write_pieces(header | DETAIL_BITS(kind.is_store), address, (uint8_t *)value, kind.size);
}

/* ---- Arm's `dc zva`, storage_operands.c and x87_operands.c: what QEMU does with no callback ----
 *
 * A register reaches the register file only for QEMU's helper, so it is read afterwards: before
 * the next instruction, or on the slow path if the block ends there. */

enum { REGISTER_BITS = 5, ZERO_REGISTER = 31 };

static void before_zeroing(UNUSED unsigned vcpu, void *instruction_and_register)
{
    self.zeroing = (uintptr_t)instruction_and_register + 1;
    sample_next(0);
}

static THREAD_LOCAL const struct storage_instruction *storing;

static void before_storing(UNUSED unsigned vcpu, void *instruction)
{
    storing = instruction;
}

static THREAD_LOCAL const struct x87_instruction *x87;
static THREAD_LOCAL uint64_t traffic_before_x87;

static void before_x87(UNUSED unsigned vcpu, void *instruction)
{
    x87 = instruction;
    traffic_before_x87 = traffic[0] + traffic[1];
}

void finish_zeroing(void)
{
    static const uint8_t zeros[LARGEST_ZEROING];
    uint32_t begun = self.zeroing - 1, size = guest->memory.zeroed_bytes;
    self.zeroing = 0;
    if (self.registers && storing) {
        write_storage_operands(begun >> REGISTER_BITS, storing);
    } else if (self.registers && x87) {
        if (traffic[0] + traffic[1] == traffic_before_x87) /* Older QEMUs have reported it. */
            write_x87_operand(begun >> REGISTER_BITS, x87);
    } else if (self.registers && size <= sizeof zeros) {
        uint64_t address = guest_register((ptrdiff_t)(begun & ZERO_REGISTER) - ZERO_REGISTER);
        write_unseen(begun >> REGISTER_BITS, true, address & -(uint64_t)size, zeros, size);
    }
}

static void after_zeroing(UNUSED unsigned vcpu, UNUSED void *data)
{
    if (self.zeroing)
        finish_zeroing();
}

bool watch_accesses(struct qemu_instruction *instruction, size_t index, const uint8_t *bytes,
                    size_t size)
{
    static bool follows_zeroing;
    const struct memory_rules *rules = &guest->memory;
    if (!has_private_bytes && !taker)
        low = rules->low, span = rules->span;
    if (follows_zeroing && index)
        call_at_instruction(instruction, after_zeroing, 0);

    uint32_t word = 0;
    memcpy(&word, bytes, smaller(size, sizeof word));
    follows_zeroing = rules->zeroing.mask && (word & rules->zeroing.mask) == rules->zeroing.value;
    const struct storage_instruction *storage = NULL;
    if (rules->has_storage_operands)
        storage = storage_instruction(qemu_plugin_insn_vaddr(instruction), bytes, size);
    if (storage)
        call_at_instruction(instruction, before_storing, (uintptr_t)storage);
    const struct x87_instruction *of_x87 = NULL;
    if (guest->traits & TRAIT_X87)
        of_x87 = x87_instruction(qemu_plugin_insn_vaddr(instruction), bytes, size);
    if (of_x87)
        call_at_instruction(instruction, before_x87, (uintptr_t)of_x87);
    if ((follows_zeroing |= storage || of_x87)) {
        call_at_instruction(instruction, before_zeroing,
                            index << REGISTER_BITS | (word & ZERO_REGISTER));
        if (!of_x87 && (!storage || !executes_another(storage)))
            return true;
    }
    uintptr_t header = ACCESS_HEADER | DETAIL_BITS(ACCESS_DETAIL(index, 0, 0));
    __auto_type callback = qemu.is_system ? on_machine_access
                           : store_marks  ? on_marked_store
                                          : on_access;
    qemu_plugin_register_vcpu_mem_cb(instruction, callback, CALLBACK_PLAIN, watched_kinds,
                                     (void *)header);
    return follows_zeroing;
}
