/* x86's instructions that store a long double, or the state of the floating-point units. Newer
 * QEMUs carry them out with no callback. */
#include "common.h"

enum { STACK_REGISTER = 4, FRAME_REGISTER = 5, NO_REGISTER = -1, REGISTERS_ONLY = 3 };
enum { LONG_DOUBLE = 10, ENVIRONMENT = 28, SHORT_ENVIRONMENT = 14, X87_REGISTERS = 8 };
enum { X87 = 1, SSE = 2, AVX = 4, COMPONENTS_AT = 512 };

enum form { NO_FORM, LOADS_NUMBER, STORES_NUMBER, STORES_ENVIRONMENT, FSAVE, FXSAVE, XSAVE };

struct x87_instruction {
    enum form form;
    uint64_t displacement;
    int8_t base, index, scale, segment;
    bool is_wide, has_short_address, has_short_operand;
};

static enum form form_of(unsigned opcode, unsigned operation, bool has_prefix)
{
    switch (opcode << 4 | operation) {
    case 0xdb5:
        return LOADS_NUMBER;
    case 0xdb7: case 0xdf6:
        return STORES_NUMBER;
    case 0xd96:
        return STORES_ENVIRONMENT;
    case 0xdd6:
        return FSAVE;
    case 0x0fae0:
        return has_prefix ? NO_FORM : FXSAVE;
    case 0x0fae4: case 0x0fae6:
        return has_prefix ? NO_FORM : XSAVE;
    }
    return NO_FORM;
}

/* `at` is the ModRM byte, and `end` the instruction's end in the guest. */
static void decode_address(struct x87_instruction *it, const uint8_t *at, unsigned rex, uint64_t end)
{
    unsigned mode = *at >> 6, base = *at % 8;
    bool has_index_byte = base == STACK_REGISTER;
    if (has_index_byte) {
        unsigned index = (*++at >> 3) % 8 | (rex & 2) << 2;
        it->index = index == STACK_REGISTER ? NO_REGISTER : (int)index;
        it->scale = *at >> 6, base = *at % 8;
    }
    bool has_base = mode || base != FRAME_REGISTER;
    int32_t displacement = mode == 1 ? (int8_t)at[1] : 0;
    if (mode == 2 || !has_base)
        memcpy(&displacement, at + 1, sizeof displacement);
    it->base = has_base ? (int)(base | (rex & 1) << 3) : NO_REGISTER;
    it->displacement = displacement + (!has_base && !has_index_byte && it->is_wide ? end : 0);
}

const struct x87_instruction *x87_instruction(uint64_t address, const uint8_t *given, size_t size)
{
    uint8_t bytes[2 * MAX_INSTRUCTION_BYTES] = {0};
    const uint8_t *at = memcpy(bytes, given, smaller(size, MAX_INSTRUCTION_BYTES));
    struct x87_instruction it = {.index = NO_REGISTER};
    it.is_wide = guest->word_size == 8 && !self.narrow && machine_mode == SET_64;
    bool repeats = false;
    for (; *at && strchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf2\xf3", *at); at++) {
        it.segment = *at == 0x64 ? FS : *at == 0x65 ? GS : it.segment;
        it.has_short_operand |= *at == 0x66, it.has_short_address |= *at == 0x67;
        repeats |= *at >= 0xf2;
    }
    unsigned rex = it.is_wide && *at >> 4 == 4 ? *at++ : 0, opcode = *at++;
    if (opcode == 0x0f)
        opcode = opcode << 8 | *at++;
    it.form = form_of(opcode, *at >> 3 & 7, repeats || it.has_short_operand);
    bool has_16_bits = machine_mode == SET_16 || (it.has_short_address && !it.is_wide);
    if (!it.form || *at >> 6 == REGISTERS_ONLY || has_16_bits)
        return NULL;
    decode_address(&it, at, rex, address + size);
    struct x87_instruction *kept = malloc(sizeof it);
    return kept ? memcpy(kept, &it, sizeof it) : NULL;
}

static uint64_t value_in(int index)
{
    return index == NO_REGISTER ? 0 : register_in(self.registers, index - STACK_REGISTER);
}

static void write_part(size_t index, bool is_store, uint64_t address, size_t size)
{
    uint8_t bytes[COMPONENTS_AT];
    write_unseen(index, is_store, address, bytes, guest_read(address, bytes, size));
}

static void write_components(size_t index, uint64_t area, unsigned components, bool is_wide)
{
    enum { SSE_CONTROL_AT = 24, X87_AT = 32, SSE_AT = 160, AVX_AT = 576 };
    size_t vectors = (is_wide ? 16 : 8) * 16;
    if (components & X87) {
        write_part(index, true, area, SSE_CONTROL_AT);
        write_part(index, true, area + X87_AT, SSE_AT - X87_AT);
    }
    if (components & SSE) {
        write_part(index, true, area + SSE_CONTROL_AT, X87_AT - SSE_CONTROL_AT);
        write_part(index, true, area + SSE_AT, vectors);
    }
    if (components & AVX)
        write_part(index, true, area + AVX_AT, vectors);
}

void write_x87_operand(size_t index, const struct x87_instruction *it)
{
    uint64_t address = value_in(it->base) + (value_in(it->index) << it->scale) + it->displacement;
    address = it->has_short_address ? (uint32_t)address : address;
    address += it->segment ? x86_segment_base(it->segment) : 0;
    address = it->is_wide ? address : (uint32_t)address;
    size_t environment = it->has_short_operand ? SHORT_ENVIRONMENT : ENVIRONMENT;
    switch (it->form) {
    case STORES_ENVIRONMENT:
        return write_part(index, true, address, environment);
    case FSAVE:
        return write_part(index, true, address, environment + X87_REGISTERS * LONG_DOUBLE);
    case FXSAVE:
        return write_components(index, address, X87 | SSE, it->is_wide);
    case XSAVE: /* It says itself which of those that were asked for it has stored. */
        write_components(index, address, value_in(0) & guest_number(address + COMPONENTS_AT, 4),
                         it->is_wide);
        return write_part(index, true, address + COMPONENTS_AT, sizeof(uint64_t));
    default:
        return write_part(index, it->form == STORES_NUMBER, address, LONG_DOUBLE);
    }
}
