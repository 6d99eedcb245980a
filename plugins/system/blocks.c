/* The callback per block in system mode, and what translation attaches to a block.
 *
 * QEMU reuses a translation wherever its physical page is mapped. So a block's key holds the
 * virtual page at which it was described, and in another page it gets a second id: an alias. */
#include "system.h"

enum { ID_BITS = 28, PAGE_BITS = 12, REAL_MODE_LIMIT = 1 << 16 };
#define ID_MASK ((1u << ID_BITS) - 1)

struct alias {
    uint64_t key; /* the first id, with the other page */
    uint32_t id;
};

static THREAD_LOCAL struct {
    struct alias *items;
    size_t count, capacity;
} aliases;

/* Not a mutex: those are what qemu/exits.c watches. */
static atomic_flag is_describing;

static inline uint64_t key_of(uint32_t id, uint64_t address)
{
    return address >> PAGE_BITS << ID_BITS | id;
}

static void before_block(unsigned vcpu, uint64_t key, void *registers);
static void write_anywhere(uint64_t key);

/* ---- What runs per block ---- */

static void on_block(unsigned vcpu, void *data)
{
    void *registers = guess_registers_of_caller();
    uint64_t key = (uintptr_t)data;
    struct ring *ring = &self.slot->events;
    uint32_t *at = LOAD(ring->cursor);
    if (__builtin_expect(at >= LOAD(ring->limit) || registers != self.registers, 0))
        return before_block(vcpu, key, registers_of_caller());
    if (__builtin_expect(key_of(key & ID_MASK, pc_in(registers)) != key, 0))
        return write_anywhere(key);
    *at = key & ID_MASK;
    PUBLISH(ring->cursor, at + 1);
}

/* ---- The slow paths ---- */

static void begin_describing(void)
{
    while (atomic_flag_test_and_set(&is_describing))
        usleep(20);
    if (next_block_id >= ID_MASK - 1)
        give_up("the guest has run more distinct blocks than a recording can name");
}

static struct alias *place_of(uint64_t key)
{
    size_t at = key * 0x9e3779b97f4a7c15ull >> 32;
    while (aliases.items[at &= aliases.capacity - 1].key && aliases.items[at].key != key)
        at++;
    return &aliases.items[at];
}

static RARE void grow_aliases(void)
{
    struct alias *old = aliases.items, *end = old + aliases.capacity;
    aliases.capacity = aliases.capacity ? 2 * aliases.capacity : 1 << 14;
    if (!(aliases.items = calloc(aliases.capacity, sizeof *old)))
        give_up("out of memory");
    for (const struct alias *each = old; each != end; each++)
        if (each->key)
            *place_of(each->key) = *each;
    free(old);
}

static uint32_t alias_of(uint32_t id, uint64_t pc)
{
    if (2 * aliases.count >= aliases.capacity)
        grow_aliases();
    struct alias *alias = place_of(key_of(id, pc));
    if (!alias->key) {
        struct alias_note note = {
            {.process_image = process_image}, pc - pc % PAGE, id - FIRST_BLOCK_ID};
        begin_describing();
        write_note(REC_ALIAS, 0, &note.note, sizeof note);
        *alias = (struct alias){key_of(id, pc), next_block_id++};
        atomic_flag_clear(&is_describing);
        aliases.count++;
    }
    return alias->id;
}

static __attribute__((noinline)) void write_anywhere(uint64_t key)
{
    uint64_t pc = place_in(self.registers).pc;
    uint32_t id = key & ID_MASK;
    write_block(key_of(id, pc) == key || pc < REAL_MODE_LIMIT ? id : alias_of(id, pc));
}

static __attribute__((noinline)) void before_block(unsigned vcpu, uint64_t key, void *registers)
{
    if (self.zeroing)
        finish_zeroing(); /* while the registers are still that vCPU's */
    enter_vcpu(vcpu, registers);
    write_anywhere(key);
    stream_update_limit();
}

static void on_last_instruction(UNUSED unsigned vcpu, void *key)
{
    write_anywhere((uintptr_t)key);
}

static void on_stack_write(UNUSED unsigned vcpu, void *reason)
{
    sample_next((uintptr_t)reason);
}

static void on_first_block(unsigned vcpu, void *address)
{
    void *registers = registers_of_caller();
    if (!here.vcpu) {
        find_machine_registers(registers, (uintptr_t)address);
        enter_vcpu(vcpu, registers);
    }
}

/* ---- Translation ---- */

static void attach_translation(struct qemu_block *block, struct translation it)
{
    call_at_block(block, on_block, key_of(it.body.id, it.body.address));
    if (it.body.stack_writes)
        call_at_block(block, on_stack_write, it.body.stack_writes);
    watch_stack_copies(block, it.body.stack_writes | it.tail.stack_writes);
    if (it.last)
        call_at_instruction(it.last, on_last_instruction, key_of(it.tail.id, it.tail.address));
    if (it.tail.stack_writes)
        call_at_instruction(it.last, on_stack_write, it.tail.stack_writes);
}

void on_system_translation(struct qemu_block *block)
{
    uint64_t address = block_address(block);
    if (!here.vcpu)
        call_at_block(block, on_first_block, address);
    begin_describing();
    note_page_of(block);
    watch_hook(block, address, false);
    machine_mode = instruction_set_at(address);
    self.narrow = is_narrow_code(address) ? narrow_guest() : NULL;
    if (is_tracing) {
        struct translation it = describe_block(block);
        attach_translation(block, it);
        watch_tail(it.last);
    }
    self.narrow = NULL;
    atomic_flag_clear(&is_describing);
    watch_hook(block, address, true);
    watch_last_instruction(block);
}
