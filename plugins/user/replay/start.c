/* Starts a replay on the stub, and keeps that for the syscalls which QEMU must make for us. */
#include "replay.h"

enum { MOST_MONITOR_WORDS = 4 };

static struct {
    bool is_running;
    uint64_t entry, *file, *guests_file;
    struct call call;
    void (*then)(int64_t result);
} stub = {.is_running = true};

/* ---- The monitor ---- */

static struct monitor_word {
    size_t index;
    uint64_t cleared, kept;
} monitor[MOST_MONITOR_WORDS], *monitor_end = monitor;
static bool is_monitor_kept;

#define FOR_EACH_MONITOR_WORD(each) \
    for (struct monitor_word *each = monitor; each < monitor_end; each++)

static uint64_t *file_words(void)
{
    return self.registers;
}

void keep_monitor(void)
{
    if (!is_monitor_kept)
        FOR_EACH_MONITOR_WORD(each)
            each->kept = file_words()[each->index];
    is_monitor_kept = true;
}

void restore_monitor(void)
{
    if (is_monitor_kept)
        FOR_EACH_MONITOR_WORD(each)
            file_words()[each->index] = each->kept;
    is_monitor_kept = false;
}

void clear_monitor(void)
{
    FOR_EACH_MONITOR_WORD(each)
        file_words()[each->index] = each->cleared;
}

/* ---- The stub ---- */

bool is_in_stub(void)
{
    return stub.is_running;
}

void make_syscall(const char *name, const uint64_t arguments[6], void (*then)(int64_t result))
{
    stub.call = (struct call){.number = syscall_number(name)};
    memcpy(stub.call.arguments, arguments, sizeof stub.call.arguments);
    if (rule_for(stub.call.number)->role == ROLE_MMAP_INDIRECT) {
        stub.call.arguments[0] = stub.entry + PAGE;
        for (int i = 0; i < 6; i++)
            guest_put(stub.entry + PAGE + i * guest->word_size, arguments[i], guest->word_size);
    }
    stub.then = then;
    stub.is_running = true;
    memcpy(stub.guests_file, self.registers, register_file_bytes);
    memcpy(self.registers, stub.file, register_file_bytes);
    limit_next_block(0);
}

/* The stub has run twice in the same way, so what differs is QEMU's doing in between. */
static void find_monitor(void)
{
    for (size_t at = 0; at < register_file_bytes / sizeof *stub.file; at++)
        if (file_words()[at] != stub.file[at] && monitor_end < monitor + MOST_MONITOR_WORDS)
            *monitor_end++ = (struct monitor_word){at, file_words()[at], 0};
}

static void begin(UNUSED int64_t result)
{
    end_helper_thread(); /* A copy of the process would find its locks taken. */
    begin_threads();
    confine();
    answer((struct op){.kind = OP_READY}, NULL);
}

/* QEMU looks there at each syscall, and has put it where the guest may have had something. */
static void move_interrupt_table(void)
{
    struct segment *table = &i386_segments()[IDT];
    uint64_t size = 256 * sizeof(uint64_t), place = (stub.entry / PAGE + 2) * PAGE - size;
    memcpy(host_address(place), host_address(table->base), size);
    table->base = place;
}

static void after_stub(void)
{
    set_guest_pc(stub.entry);
    if (!stub.file) {
        if (guest->traits & TRAIT_SEGMENTS && find_i386_segments())
            move_interrupt_table();
        stub.file = memcpy(malloc(register_file_bytes), self.registers, register_file_bytes);
        stub.guests_file = malloc(register_file_bytes);
        return make_syscall("getpid", (uint64_t[6]){0}, begin);
    }
    if (stub.then == begin)
        find_monitor();
    memcpy(self.registers, stub.guests_file, register_file_bytes);
    stub.is_running = false;
    stub.then(stub.call.result);
}

void run_stub(void)
{
    request_pause();
}

static void on_first_block(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    if (self.registers)
        return;
    find_registers(registers_of_caller());
    find_vcpu_controls();
}

/* ---- QEMU's events ---- */

static void on_translation(struct qemu_block *block)
{
    if (!stub.entry) {
        stub.entry = block_address(block);
        for (const struct load *each = loaded_parts(); each->size; each++)
            close(each->file);
        call_at_block(block, on_first_block, 0);
    }
    check_path(block);
}

/* The guest's is never made. Until the script has its result, it shows what a tracer would see. */
static void before_syscall(struct call *call)
{
    if (stub.is_running && stub.then && stub.then != begin) {
        *call = stub.call;
        return;
    }
    skip_call(call, -ENOSYS);
}

static void after_syscall(struct call *call)
{
    stub.call.result = call->result;
}

static void on_syscall(int64_t number, const uint64_t arguments[6])
{
    if (!stub.is_running)
        note_syscall(number, arguments);
    self.in_syscall = true;
}

static void on_syscall_return(UNUSED int64_t number, UNUSED int64_t result)
{
    self.in_syscall = false;
}

static bool is_last_block(void)
{
    return !stub.is_running && is_path_done() &&
           (peek_word() == (OP_FLAG | OP_END) || peek_word() == (OP_FLAG | OP_EXIT));
}

static void on_block_left(enum left how)
{
    if (how == LEFT_UNFINISHED && !is_last_block())
        on_early_exit();
    if (!stub.is_running)
        keep_monitor();
}

static void on_pause(UNUSED bool has_delivered)
{
    if (!is_delivering_signals())
        return;
    if (is_path_done()) /* After a wild jump, QEMU may have looked for the next block. */
        forget_signals();
    finish_instruction();
    if (stub.is_running)
        after_stub();
    else
        restore_monitor();
    if (is_decoder() && !stub.is_running)
        return stop_in_gdb_stub();
    follow_script();
    if (!stub.is_running)
        keep_monitor();
}

static void on_death(int signal)
{
    fail(FAILURE_SIGNAL, signal, 0);
}

static void on_qemus_exit(void)
{
}

void install_replay(int socket)
{
    static const struct qemu_events wanted = {
        .translate = on_translation, .exit = on_qemus_exit, .block_left = on_block_left,
        .syscall = on_syscall, .syscall_return = on_syscall_return, .pause = on_pause,
        .death = on_death};
    open_channel(socket);
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0})) /* before QEMU takes the recorded -cpu */
        fail(FAILURE_UNCONFINED, errno, 0);
    files_pool = plugin_number("files=", -1), shared_pool = plugin_number("shared=", -1);
    guest = memcpy(malloc(sizeof *guest), take_op() + 1, sizeof *guest);
    reserve_addresses(take_op());
    give_program(-1, "stub", "stub");
    allow_large_mappings();
    intercept(NULL, before_syscall, after_syscall);
    if (qemu_argument("-g"))
        install_decoder();
    subscribe(&wanted);
}
