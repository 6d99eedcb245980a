/* QEMU notes x86's floating-point exceptions, but never traps on those that a program unmasks.
 *
 * We watch the instructions that load the masks. A thread that unmasks one gets translations of its
 * own, with a check around each floating-point instruction. A trap undoes the instruction, and is
 * delivered as a division by zero with another si_code. */
#include "repairs.h"

enum { INVALID = 1, DENORMAL = 2, EXCEPTIONS = 63 };
enum { SSE_MASKS_SHIFT = 7, VECTOR_BYTES = 32, CODE_OFFSET = 8 };

/* ---- Instructions ---- */

enum kind { OTHER, SSE, X87, LOADS_MASKS };
enum { FWAIT = 0x9b, ESCAPE = 0x0f, VEX_3 = 0xc4, VEX_2 = 0xc5, REX = 0x40, REX_R = 4 };

struct instruction {
    enum kind kind;
    unsigned vector; /* the register that it may write to */
};

#define IS_AMONG(byte, list) memchr(list, byte, sizeof list - 1)

/* All but those that only save or clear the unit's state wait for an earlier exception. */
static enum kind x87_kind(uint8_t opcode, uint8_t modrm)
{
    unsigned group = modrm >> 3 & 7;
    if (modrm >= 0xc0)
        return (opcode == 0xdb || opcode == 0xdf) && group == 4 ? OTHER : X87;
    if ((opcode != 0xd9 && opcode != 0xdd) || group < 4)
        return X87;
    return group < 6 ? LOADS_MASKS : OTHER;
}

static enum kind sse_kind(unsigned map, uint8_t opcode, uint8_t modrm)
{
    if (map == 1 && opcode == 0xae)
        return modrm < 0xc0 && (modrm >> 3 & 7) == 2 ? LOADS_MASKS : OTHER;
    bool computes =
        map == 1   ? opcode >> 3 == 0x58 >> 3 ||
                         IS_AMONG(opcode, "\x2a\x2c\x2d\x2e\x2f\x51\x7c\x7d\xc2\xd0\xe6")
        : map == 2 ? opcode == 0x13 || (opcode >= 0x96 && opcode <= 0xbf)
                   : IS_AMONG(opcode, "\x08\x09\x0a\x0b\x1d\x40\x41") != NULL;
    return computes ? SSE : OTHER;
}

static struct instruction decode(const struct qemu_instruction *instruction)
{
    static const bool IS_PREFIX[256] = {[0x26] = 1, [0x2e] = 1, [0x36] = 1, [0x3e] = 1, [0x64] = 1,
                                        [0x65] = 1, [0x66] = 1, [0x67] = 1, [0xf2] = 1, [0xf3] = 1};
    uint8_t bytes[MAX_INSTRUCTION_BYTES + 8] = {0}, *at = bytes;
    copy_instruction(instruction, bytes);
    while (IS_PREFIX[*at])
        at++;
    bool is_high = (*at & 0xf0) == REX && *at++ & REX_R; /* On i386, only zeros follow this byte. */
    unsigned first = *at++, map = 1;
    if (first == FWAIT || first >> 3 == 0xd8 >> 3)
        return (struct instruction){first == FWAIT ? X87 : x87_kind(first, *at), 0};
    if (first == VEX_2 || first == VEX_3) {
        is_high = guest->word_size == 8 && *at < 0x80;
        map = first == VEX_3 ? *at++ & 3 : 1;
        at++;
    } else if (first != ESCAPE) {
        return (struct instruction){OTHER, 0};
    } else if (*at == 0x38 || *at == 0x3a) {
        map = *at++ == 0x38 ? 2 : 3;
    }
    return (struct instruction){sse_kind(map, at[0], at[1]), 8 * is_high + (at[1] >> 3 & 7)};
}

/* ---- Checks ---- */

static bool is_repairing;

/* The instruction that is under way. */
static THREAD_LOCAL struct {
    void *host_code; /* NULL if it can't trap */
    uint64_t address;
    struct x87 *x87; /* as it found the unit, if an exception was waiting there */
    uint8_t vector, vector_bytes[VECTOR_BYTES];
    uint8_t code; /* of the trap that is being delivered */
} current;

static unsigned unmasked_in_sse(struct float_unit unit)
{
    return ~*unit.sse_control >> SSE_MASKS_SHIFT & EXCEPTIONS;
}

/* QEMU's own bits for these lack the denormal operand's. */
static unsigned as_events(unsigned exceptions)
{
    return (exceptions & INVALID) | (exceptions & ~DENORMAL) >> 1;
}

/* The low four bits hold the register. An earlier exception's flag lasts in the control word. */
static void before_sse(UNUSED unsigned vcpu, void *address_and_vector)
{
    struct float_unit unit = float_unit();
    *unit.sse_events &= ~as_events(unmasked_in_sse(unit));
    current.host_code = __builtin_return_address(0);
    current.address = (uintptr_t)address_and_vector >> 4;
    current.vector = (uintptr_t)address_and_vector & 15;
    memcpy(current.vector_bytes, unit.vectors[current.vector], VECTOR_BYTES);
}

/* The x87 unit traps at the instruction after the one at fault. The other registers are whole only
 * once that has run. */
static void before_x87(UNUSED unsigned vcpu, void *address)
{
    const struct x87 *x87 = float_unit().x87;
    if (x87->status & ~x87->control & EXCEPTIONS && (current.x87 = malloc(sizeof *x87))) {
        *current.x87 = *x87;
        current.host_code = __builtin_return_address(0);
        current.address = (uintptr_t)address;
    }
}

static void trap_on(unsigned events, void *host_code)
{
    static const uint8_t CODES[] = {FPE_FLTINV, FPE_FLTDIV, FPE_FLTOVF, FPE_FLTUND, FPE_FLTRES};
    current.code = CODES[__builtin_ctz(events)];
    leave_x86_block(host_code, current.address, X86_DIVIDE_ERROR);
}

/* If the instruction faulted, this is a handler, in which all is masked. */
static void after_instruction(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    void *host_code = current.host_code;
    if (!host_code)
        return;
    current.host_code = NULL;
    struct float_unit unit = float_unit();
    unsigned events;
    if (current.x87) {
        if ((events = as_events(current.x87->status & ~unit.x87->control & EXCEPTIONS)))
            *unit.x87 = *current.x87;
        free(current.x87);
        current.x87 = NULL;
    } else if ((events = *unit.sse_events & as_events(unmasked_in_sse(unit)))) {
        memcpy(unit.vectors[current.vector], current.vector_bytes, VECTOR_BYTES);
    }
    if (events)
        trap_on(events, host_code);
}

void describe_float_trap(uint64_t info)
{
    if (current.code && guest_number(info, sizeof(int)) == SIGFPE &&
        guest_word(info + CODE_OFFSET + guest->word_size, 0) == current.address) {
        guest_put(info + CODE_OFFSET, current.code, sizeof(int));
        current.code = 0;
    }
}

static void after_masks(UNUSED unsigned vcpu, void *address)
{
    static bool has_told;
    if (!is_repairing || !self.registers)
        return;
    struct float_unit unit = float_unit();
    unsigned unmasked = unmasked_in_sse(unit) | (~unit.x87->control & EXCEPTIONS);
    if (unmasked & DENORMAL && !has_told) {
        has_told = true;
        tell_of_missing_feature("traps on denormal operands");
    }
    if (unmasked && !is_x86_thread_marked()) {
        mark_x86_thread();
        leave_x86_block(__builtin_return_address(0), (uintptr_t)address, X86_NO_EXCEPTION);
    }
}

/* Where no instruction of the block follows, we can't wait to see the masks. */
static void before_masks(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    if (is_repairing && self.registers)
        mark_x86_thread();
}

void watch_floats(struct qemu_block *block)
{
    if (!(guest->traits & TRAIT_X86_HANDLERS))
        return;
    bool is_checked = is_x86_thread_marked();
    if (is_checked)
        call_at_block(block, after_instruction, 0);
    for (size_t i = 0, count = qemu_plugin_tb_n_insns(block); i < count; i++) {
        struct qemu_instruction *it = qemu_plugin_tb_get_insn(block, i);
        struct instruction found = decode(it);
        if (found.kind == OTHER)
            continue;
        struct qemu_instruction *next =
            i + 1 < count ? qemu_plugin_tb_get_insn(block, i + 1) : NULL;
        uint64_t address = qemu_plugin_insn_vaddr(it), end = address + qemu_plugin_insn_size(it);
        if (found.kind == LOADS_MASKS) {
            if (next && end % PAGE <= PAGE - MAX_INSTRUCTION_BYTES) /* See struct translation. */
                call_at_instruction(next, after_masks, end);
            else
                call_at_instruction(it, before_masks, 0);
        } else if (is_checked) {
            if (found.kind == SSE)
                call_at_instruction(it, before_sse, address << 4 | found.vector);
            else
                call_at_instruction(it, before_x87, address);
            if (next)
                call_at_instruction(next, after_instruction, 0);
        }
    }
}

bool repair_float_traps(void)
{
    return is_repairing = find_float_unit();
}
