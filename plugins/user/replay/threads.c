/* The process's threads. All but the present one are a saved register file. */
#include "replay.h"

static struct thread {
    struct thread *next;
    uint32_t tid;
    struct syscall_entry call; /* its last */
    uint64_t file[];
} *threads; /* The present one comes first. */

static uint64_t *last_file; /* which OP_REGISTERS changes */
static bool *is_qemus;

static struct thread *new_thread(uint32_t tid)
{
    struct thread *thread = malloc(sizeof *thread + register_file_bytes);
    *thread = (struct thread){.tid = tid};
    return thread;
}

void begin_threads(void)
{
    threads = new_thread(0);
    is_qemus = find_qemus_words();
    last_file = blank_register_file(is_qemus);
}

uint32_t present_thread(void)
{
    return threads ? threads->tid : 0;
}

static struct thread *unlink_thread(uint32_t tid)
{
    struct thread **link = &threads->next, *found;
    while (*link && (*link)->tid != tid)
        link = &(*link)->next;
    if ((found = *link))
        *link = found->next;
    return found;
}

/* A new one starts as a copy, until the script gives it its own registers. */
void switch_thread(uint32_t tid)
{
    if (tid == threads->tid)
        return;
    struct thread *old = threads, *found = unlink_thread(tid);
    memcpy(old->file, self.registers, register_file_bytes);
    if (found)
        memcpy(self.registers, found->file, register_file_bytes);
    threads = found ?: new_thread(tid);
    threads->next = old->tid ? old : old->next;
    if (!old->tid)
        free(old);
}

void end_thread(uint32_t tid)
{
    if (tid == threads->tid)
        threads->tid = 0;
    else
        free(unlink_thread(tid));
}

void end_other_threads(void)
{
    while (threads->next)
        free(unlink_thread(threads->next->tid));
    threads->tid = 0;
}

void tell_threads(void)
{
    size_t count = 0;
    for (const struct thread *each = threads; each; each = each->next)
        count++;
    uint32_t tids[count], *tid = tids;
    for (const struct thread *each = threads; each; each = each->next)
        *tid++ = each->tid;
    answer((struct op){.kind = OP_THREADS, .bytes = sizeof tids}, tids);
}

void tell_register_file(uint32_t tid)
{
    const struct thread *found = threads;
    while (found && found->tid != tid)
        found = found->next;
    answer((struct op){.kind = OP_REGISTER_FILE, .bytes = found ? register_file_bytes : 0},
           found && found != threads ? found->file : self.registers);
}

void change_registers(const struct op *op)
{
    const struct file_word *row = (const void *)(op + 1), *end = row + op->bytes / sizeof *row;
    for (; row < end; row++)
        if (row->index < register_file_bytes / sizeof *last_file && !is_qemus[row->index])
            last_file[row->index] = row->value;
    if (op->flags)
        memcpy(self.registers, last_file, register_file_bytes);
}

void note_syscall(int64_t number, const uint64_t arguments[6])
{
    threads->call.number = number;
    memcpy(threads->call.arguments, arguments, sizeof threads->call.arguments);
}

void restore_syscall(const struct op *op)
{
    memcpy(&threads->call, op + 1, smaller(op->bytes, sizeof threads->call));
}

/* As its changes to `known`. */
static void save_file(const uint64_t *file, uint64_t *known, bool is_whole)
{
    struct file_word rows[OP_BYTES / sizeof(struct file_word)], *row = rows;
    for (size_t at = 0; at < register_file_bytes / sizeof *file; at++) {
        if (file[at] != known[at] && !is_qemus[at])
            *row++ = (struct file_word){at, known[at] = file[at]};
        if (row == rows + sizeof rows / sizeof *rows)
            save_op((struct op){OP_REGISTERS, .bytes = sizeof rows}, row = rows);
    }
    save_op((struct op){OP_REGISTERS, (row - rows) * sizeof *row, .flags = is_whole}, rows);
}

static void save_thread(const struct thread *thread, const uint64_t *file, uint64_t *known)
{
    save_op((struct op){OP_THREAD, .object = thread->tid}, NULL);
    save_file(file, known, true);
    save_op((struct op){OP_MADE_CALL, .bytes = sizeof thread->call}, &thread->call);
}

void save_threads(void)
{
    uint64_t *known = calloc(1, register_file_bytes);
    for (const struct thread *each = threads->next; each; each = each->next)
        save_thread(each, each->file, known);
    save_thread(threads, self.registers, known);
    save_file(last_file, known, false);
    free(known);
}

void check_syscall(const struct op *op)
{
    const struct syscall_entry *made = &threads->call;
    if (made->number != op->object)
        fail(FAILURE_SYSCALL, made->number, op->object);
    /* The other registers may hold what is left of a secret that the replay lacks. */
    for (size_t i = 0; i < guest->inputs.argument_counts[made->number % GUEST_SYSCALLS]; i++) {
        uint64_t recorded;
        memcpy(&recorded, (const uint64_t *)(op + 1) + i, sizeof recorded);
        if (guest_unsigned(made->arguments[i]) != recorded)
            fail(FAILURE_ARGUMENT, made->arguments[i], recorded);
    }
}
