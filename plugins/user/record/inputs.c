/* Logs ops, memory and registers. */
#include "record.h"

void log_op(struct op op, const void *bytes)
{
    struct PACKED {
        struct op op;
        uint8_t bytes[OP_BYTES];
    } record;
    record.op = op;
    if (op.bytes)
        memcpy(record.bytes, bytes, op.bytes);
    write_event(REC_INPUT, 0, &record, sizeof op + op.bytes);
}

void tell_of_outsider(const char *what)
{
    write_text_note(REC_NEEDS, NEED_OUTSIDER, process_image, what, strlen(what));
}

/* ---- Memory ---- */

static void log_written(uint64_t address, uint64_t size, uint32_t flags)
{
    uint8_t bytes[OP_BYTES];
    address = guest_unsigned(address);
    flags |= self.paused ? WRITE_IS_FRAME : 0;
    for (size_t count; size && (count = guest_read(address, bytes, smaller(size, sizeof bytes)));) {
        log_op((struct op){OP_WRITE, count, flags, .address = address}, bytes);
        address += count, size -= count;
    }
}

void log_memory(uint64_t address, uint64_t size)
{
    log_written(address, size, 0);
}

void log_store(uint64_t address, uint64_t size)
{
    log_written(address, size, WRITE_IS_STORE);
}

void log_contents(uint64_t address, uint64_t size, int file, uint64_t offset)
{
    uint8_t bytes[OP_BYTES];
    ssize_t count = 0;
    for (uint64_t done = 0; done < size && self.traced; done += count) {
        size_t wanted = smaller(size - done, sizeof bytes);
        count = file < 0 ? (ssize_t)guest_read(address + done, bytes, wanted)
                         : pread(file, bytes, wanted, offset + done);
        if (count <= 0)
            return;
        if (*bytes || memcmp(bytes, bytes + 1, count - 1))
            log_op((struct op){OP_WRITE, count, .address = address + done}, bytes);
    }
}

/* ---- Registers. The whole of QEMU's file is logged, as its changes since the last time ---- */

static uint64_t *last_file;
static bool *is_qemus;

void log_layout(void)
{
    last_file = calloc(1, register_file_bytes);
    is_qemus = find_qemus_words();
    log_op((struct op){OP_LAYOUT, .size = register_file_bytes, .offset = offset_of_pc()}, NULL);
}

void log_registers(void)
{
    enum { GROUP = 32 };
    const uint64_t *file = self.registers;
    struct file_word rows[OP_BYTES / sizeof(struct file_word)], *row = rows;
    for (size_t at = 0, words = register_file_bytes / sizeof *file; at < words; at++) {
        while (at % GROUP == 0 && at + GROUP < words &&
               !memcmp(file + at, last_file + at, GROUP * sizeof *file))
            at += GROUP;
        if (file[at] == last_file[at] || is_qemus[at])
            continue;
        *row++ = (struct file_word){at, last_file[at] = file[at]};
        if (row == rows + sizeof rows / sizeof *rows) {
            log_op((struct op){OP_REGISTERS, sizeof rows, .flags = false}, rows);
            row = rows;
        }
    }
    log_op((struct op){OP_REGISTERS, (row - rows) * sizeof *row, .flags = true}, rows);
}

void log_general_registers(void)
{
    log_op((struct op){OP_GENERAL, .bytes = guest->abi.general_registers * guest->word_size},
           general_registers());
}
