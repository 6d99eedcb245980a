/* Finds registers in QEMU's register file by their known values at the first instruction. */
#include "private.h"

enum { SEARCH_BYTES = 16384, SET_SEARCH_BYTES = 1024, MAX_ARGUMENTS = 1 << 21 };

ptrdiff_t pc_offset = -1;
static ptrdiff_t sp_offset = -1;
static ptrdiff_t width_offset; /* of the flag by which Arm runs 64-bit code */
static uint64_t first_state[SEARCH_BYTES / 8];

static uint64_t load(const void *file, ptrdiff_t offset)
{
    const char *at = (const char *)file + offset;
    return guest->word_size == 4 ? *(const uint32_t *)at : *(const uint64_t *)at;
}

static void store(ptrdiff_t offset, uint64_t value)
{
    memcpy((char *)self.registers + offset, &value, guest->word_size);
}

/* ---- Finding them ---- */

/* A new process's stack holds argc, as many pointers to strings further up, and NULL. */
static bool is_initial_stack(uint64_t address)
{
    uint64_t count = guest_word(address, 0), end;
    return count > 0 && count < MAX_ARGUMENTS && guest_word(address, 1) > address &&
           read_guest_word(address, 1 + count, &end) && end == 0;
}

static bool find_layout(const void *file)
{
    size_t size = host_read((uintptr_t)file, first_state, sizeof first_state);
    for (size_t at = 0; at + 8 <= size; at += guest->word_size) {
        uint64_t value = load(first_state, at);
        if (pc_offset < 0 && value == entry_point)
            pc_offset = at;
        else if (sp_offset < 0 && is_initial_stack(value))
            sp_offset = at;
        if (pc_offset >= 0 && sp_offset >= 0)
            return true;
    }
    return false;
}

/* Without QEMU's exits from blocks, the registers would jump for no reason that we could record. */
void find_registers(void *file)
{
    static bool has_looked, is_found;
    if (!has_looked)
        is_found = watch_signals() && find_layout(file);
    has_looked = true;
    uint64_t pc;
    if (is_found && host_read((uintptr_t)file + pc_offset, &pc, sizeof pc))
        self.registers = file;
}

/* The general registers' place is given, and the program counter lies after them. */
void find_machine_registers(void *file, uint64_t address)
{
    require(has_seen_lock(), "hides its traps");
    size_t words = pc_offset < 0 ? host_read((uintptr_t)file, first_state, SEARCH_BYTES) / 8 : 0;
    sp_offset = machine->registers_offset + 8 * guest->abi.stack_register;
    for (size_t at = machine->registers_offset / 8 + machine->register_count; at < words; at++) {
        /* x86 starts in real mode, where the program counter is an offset into a segment. */
        uint64_t value = first_state[at];
        if (value == address || (value && value == (uint16_t)address)) {
            if (machine->narrow.pc_register) /* It follows the next field, of 32 bits or 64. */
                width_offset = 8 * at + (first_state[at + 1] >> 32 ? 12 : 16);
            pc_offset = 8 * at;
            break;
        }
    }
    if (pc_offset < 0)
        give_up("cannot find the guest's registers: use a 64-bit -cpu, and an x86-64 host");
}

/* ---- Using them ---- */

uint64_t register_in(const void *file, ptrdiff_t from_sp)
{
    return load(file, sp_offset + from_sp * (ptrdiff_t)guest->word_size);
}

uint64_t guest_register(ptrdiff_t from_sp)
{
    return self.narrow ? narrow_register(from_sp) : register_in(self.registers, from_sp);
}

void set_guest_register(ptrdiff_t from_sp, uint64_t value)
{
    store(sp_offset + from_sp * (ptrdiff_t)guest->word_size, value);
}

void set_guest_pc(uint64_t address)
{
    store(pc_offset, address);
}

void *general_registers(void)
{
    return (char *)self.registers + sp_offset - guest->abi.stack_register * guest->word_size;
}

uint64_t offset_of_pc(void)
{
    return pc_offset;
}

bool *find_qemus_words(void)
{
    const uint64_t *file = self.registers;
    bool *is_qemus = calloc(register_file_bytes / sizeof *file, sizeof *is_qemus);
    for (size_t at = 0; at < register_file_bytes / sizeof *file; at++)
        is_qemus[at] = file[at] >> 32 && !(file[at] >> 48) && !is_loaded_part(file[at]) &&
                       host_read(file[at], &(char){0}, 1);
    return is_qemus;
}

uint64_t *blank_register_file(const bool *is_qemus)
{
    const uint64_t *file = self.registers;
    uint64_t *blank = calloc(1, register_file_bytes);
    for (size_t at = 0; at < register_file_bytes / sizeof *file; at++)
        blank[at] = is_qemus[at] ? file[at] : 0;
    return blank;
}

bool has_narrow_registers(const void *file)
{
    return width_offset && !((const char *)file)[width_offset];
}

uint32_t narrow_register(ptrdiff_t from_sp)
{
    ptrdiff_t index = narrow_guest()->abi.stack_register + from_sp;
    return has_narrow_registers(self.registers)
               ? ((const uint32_t *)self.registers)[index]
               : register_in(self.registers, index - guest->abi.stack_register);
}

struct place place_in(const void *file)
{
    const uint32_t *own = file;
    if (has_narrow_registers(file))
        return (struct place){own[machine->narrow.pc_register],
                              own[narrow_guest()->abi.stack_register]};
    return (struct place){load(file, pc_offset), load(file, sp_offset)};
}

struct syscall_entry syscall_in_registers(void)
{
    const struct syscall_abi *abi = &guest_at_hand()->abi;
    struct syscall_entry entry = {.number = guest_register(abi->number_register)};
    for (int i = 0; i < 6; i++)
        entry.arguments[i] = guest_register(abi->argument_registers[i]);
    return entry;
}

/* QEMU does not say which set it translated, but some byte of its register file does. Blocks whose
 * set is known rule out the other bytes; those that are left decide the rest. */
unsigned instruction_set_in_use(int set)
{
    static bool is_ruled_out[SET_SEARCH_BYTES], was_seen[2];
    static unsigned latest;
    const uint8_t *file = self.registers;
    unsigned votes[2] = {0, 0};
    for (size_t i = 0; file && i < SET_SEARCH_BYTES; i++) {
        is_ruled_out[i] |= file[i] > 1 || (set != UNKNOWN_SET && file[i] != set);
        if (!is_ruled_out[i])
            votes[file[i]]++;
    }
    if (set != UNKNOWN_SET)
        was_seen[latest = set] = true;
    else if (was_seen[0] && was_seen[1])
        return votes[0] == votes[1] ? latest : votes[1] > votes[0];
    else if (votes[!latest] && was_seen[latest])
        return !latest; /* Constants have not been ruled out yet, so a single change counts. */
    return latest;
}
