/* Does the script's ops. */
#include "replay.h"

enum { LAYOUT_SLACK = 64, ANSWER_PIECE = 1 << 16 };

static void check_output(const struct op *op)
{
    const uint8_t *bytes = op->bytes ? (const void *)(op + 1) : host_address(op->address);
    uint32_t sum = op->bytes ? op->object : checksum(0, bytes, op->size);
    if (sum != op->object)
        fail(FAILURE_OUTPUT, sum, op->object);
    if (op->flags)
        answer((struct op){OP_OUTPUT, op->bytes ?: op->size, .flags = op->flags}, bytes);
}

static void read_memory(const struct op *op)
{
    static uint8_t bytes[ANSWER_PIECE];
    size_t count = guest_read(op->address, bytes, smaller(op->size, sizeof bytes));
    answer((struct op){OP_READ, count, .address = op->address}, bytes);
}

/* The copy is the controller's child, and QEMU is not told: it has one thread, and no lock. */
static void fork_process(bool is_guests)
{
    int socket = take_socket();
    send_accesses();
    if (!is_guests)
        advise_wiped(MADV_KEEPONFORK);
    long child = syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (child < 0)
        fail(FAILURE_MAPPING, errno, 0);
    if (!is_guests)
        advise_wiped(MADV_WIPEONFORK);
    if (child) {
        close(socket);
        return;
    }
    open_channel(socket);
    if (is_guests)
        end_other_threads();
}

static void run_op(const struct op *op)
{
    switch (op->kind ^ OP_FLAG) {
    case OP_WRITE: /* QEMU's handler of faults drops any code that it has translated there. */
        memcpy(host_address(op->address), op + 1, op->bytes);
        return report_write(op);
    case OP_MAP: case OP_UNMAP: case OP_PROTECT: case OP_MOVE:
        note_mapping(op);
        return change_mappings(op);
    case OP_ADVISE:
        madvise(host_address(op->address), op->size, op->flags);
        return note_mapping(op);
    case OP_LAYOUT:
        if (op->size - register_file_bytes + LAYOUT_SLACK > 2 * LAYOUT_SLACK ||
            op->offset != offset_of_pc())
            fail(FAILURE_LAYOUT, register_file_bytes, op->size);
        return;
    case OP_REGISTERS:
        change_registers(op);
        return op->flags ? note_first_stack() : (void)0;
    case OP_GENERAL:
        memcpy(general_registers(), op + 1,
               smaller(op->bytes, guest->abi.general_registers * guest->word_size));
        return;
    case OP_OUTPUT:
        return check_output(op);
    case OP_SHARED_WRITE: case OP_SHARED_CLEAR:
        return change_shared(op);
    case OP_PART:
        return begin_part(op);
    case OP_INTERRUPT:
        return clear_monitor();
    case OP_SYSCALL:
        return check_syscall(op);
    case OP_RESULT:
        return set_guest_register(guest->abi.result_register, op->object);
    case OP_THREAD:
        set_time(op->offset);
        return switch_thread(op->object);
    case OP_THREAD_END:
        return end_thread(op->object);
    case OP_FORK:
        return fork_process(op->flags);
    case OP_SAVE:
        return save_process();
    case OP_MADE_CALL:
        return restore_syscall(op);
    case OP_WATCH:
        return change_watch(op);
    case OP_STOP:
        send_accesses();
        return answer((struct op){.kind = OP_STOP}, NULL);
    case OP_READ:
        return read_memory(op);
    case OP_THREADS:
        return tell_threads();
    case OP_REGISTER_FILE:
        return tell_register_file(op->object);
    case OP_END:
        return;
    case OP_EXIT:
        send_accesses();
        answer_and_exit((struct op){.kind = OP_EXIT});
    default:
        fail(FAILURE_SCRIPT, op->kind, 0);
    }
}

void follow_script(void)
{
    while (!is_in_stub() && !continue_path())
        run_op(take_op());
}
