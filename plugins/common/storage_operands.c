/* s390x's `mvc` and its kin, which QEMU carries out with no callback. Compilers use them for any
 * copy from memory to memory. Each has an opcode, a length, and two addresses as base and offset.
 */
#include "common.h"

enum { OPCODE, LENGTH, TARGET, SOURCE = 4, INSTRUCTION_BYTES = 6, STACK_REGISTER = 15 };
enum { EXECUTE = 0x44, EXECUTE_RELATIVE = 0xc6 };

struct storage_instruction {
    uint64_t address;
    uint8_t bytes[INSTRUCTION_BYTES];
};

static bool stores(uint8_t opcode)
{
    return opcode == 0xd2 || opcode == 0xd4 || opcode == 0xd6 || opcode == 0xd7; /* mvc nc oc xc */
}

const struct storage_instruction *storage_instruction(uint64_t address, const uint8_t *bytes,
                                                      size_t size)
{
    bool executes = *bytes == EXECUTE || (*bytes == EXECUTE_RELATIVE && bytes[1] % 16 == 0);
    struct storage_instruction *it = stores(*bytes) || executes ? calloc(1, sizeof *it) : NULL;
    if (it) {
        it->address = address;
        memcpy(it->bytes, bytes, smaller(size, INSTRUCTION_BYTES));
    }
    return it;
}

bool executes_another(const struct storage_instruction *it)
{
    return !stores(*it->bytes);
}

static uint64_t value_in(unsigned index)
{
    return index ? guest_register((ptrdiff_t)index - STACK_REGISTER) : 0;
}

static uint64_t address_in(const uint8_t *field)
{
    return value_in(field[0] >> 4) + (field[0] % 16 << 8 | field[1]);
}

/* `ex` runs another instruction, with a register in its length. */
static void fetch_executed(const struct storage_instruction *it, uint8_t bytes[INSTRUCTION_BYTES])
{
    uint32_t steps;
    memcpy(&steps, it->bytes + TARGET, sizeof steps);
    uint64_t address = *it->bytes == EXECUTE
                           ? value_in(it->bytes[1] % 16) + address_in(it->bytes + TARGET)
                           : it->address + 2ll * (int32_t)__builtin_bswap32(steps);
    guest_read(address, bytes, INSTRUCTION_BYTES);
    bytes[LENGTH] |= value_in(it->bytes[1] >> 4);
}

void write_storage_operands(size_t index, const struct storage_instruction *it)
{
    uint8_t bytes[INSTRUCTION_BYTES], moved[UINT8_MAX + 1];
    memcpy(bytes, it->bytes, sizeof bytes);
    if (executes_another(it))
        fetch_executed(it, bytes);
    if (!stores(*bytes))
        return;
    uint64_t target = address_in(bytes + TARGET), source = address_in(bytes + SOURCE);
    size_t size = bytes[LENGTH] + 1;
    if (target - source >= size && source - target >= size) /* Otherwise it has changed by now. */
        write_unseen(index, false, source, moved, guest_read(source, moved, size));
    write_unseen(index, true, target, moved, guest_read(target, moved, size));
}
