/* With -g, a replay's QEMU runs nothing. It is given the register files of others, and its gdb stub
 * says what is in them. A stop in that stub would cost a process all its translations. */
#include "replay.h"

static bool is_installed;

static const char *next_packet(size_t *size)
{
    const struct op *op;
    while ((op = take_op())->kind == (OP_FLAG | OP_REGISTERS))
        change_registers(op);
    if (op->kind != (OP_FLAG | OP_PACKET) || !op->bytes)
        fail(FAILURE_SCRIPT, op->kind, 0);
    *size = op->bytes;
    return (const char *)(op + 1);
}

static void take_reply(const char *bytes, size_t size)
{
    answer((struct op){.kind = OP_PACKET, .bytes = size}, bytes);
}

bool is_decoder(void)
{
    return is_installed;
}

void install_decoder(void)
{
    static const struct gdb_client client = {next_packet, take_reply};
    join_gdb_stub(&client);
    is_installed = true;
}
