/* In an isolated run the dispatcher is also init. It reaps orphans, takes the program's output, and
 * ends the run with the program. It does so only in its turn, so that all of this repeats.
 *
 * It may serve many runs. It then runs the program's start itself, and forks each run from there,
 * until one has left a trace in the namespaces. */
#include <linux/capability.h>
#include <setjmp.h>
#include <sys/wait.h>

#include "qemu/early_fork.h"
#include "scheduler.h"

/* Until the fork, our files lie so much higher, out of the program's way. */
enum { PIPE_BYTES = 1 << 18, MOVED = 200 };

static pid_t program;
static bool serves;
static jmp_buf run_end;

static bool take_from(int pipe, struct kept_output *kept)
{
    uint64_t before = kept->size;
    for (ssize_t size;; kept->size += size) {
        uint8_t *at = kept->last + kept->size % KEPT_OUTPUT_BYTES;
        if ((size = read(pipe, at, kept->last + KEPT_OUTPUT_BYTES - at)) <= 0)
            return kept->size != before;
        for (ssize_t i = 0; i < size; i++)
            kept->hash = (kept->hash ^ at[i]) * 0x100000001b3ull;
    }
}

bool take_output(void)
{
    bool has_taken = false;
    for (int i = 0; program && i < 2; i++)
        has_taken |= take_from(MOVED + ISOLATED_OUTPUT + i, &schedule->outputs[i]);
    return has_taken;
}

static void reap(int flags)
{
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, __WALL | flags)) > 0;)
        if (ended == program)
            schedule->status = status, schedule->has_status = true;
}

void end_as_init(void)
{
    if (!program)
        return;
    kill(-1, SIGKILL);
    reap(0);
    take_output();
    if (serves)
        longjmp(run_end, 1);
    _exit(0);
}

void reap_as_init(void)
{
    if (program)
        reap(WNOHANG);
    if (schedule->has_status)
        end_as_init();
}

static bool set_last_pid(pid_t pid)
{
    return pwrite(MOVED + ISOLATED_LAST_PID, &(char){'0' + pid}, 1, 0) == 1;
}

static void close_own_files(void)
{
    for (int file = ISOLATED_OUTPUT; file < ISOLATED_FILES; file++)
        close(MOVED + file);
}

static uint64_t change_mask(uint64_t mask)
{
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &mask, sizeof mask);
    return mask;
}

static void check_fork(void)
{
    if (program < 0)
        give_up("cannot start the program's process (%s): raise `ulimit -u`", strerror(errno));
}

/* The name keeps it out of the way of the program's `killall`. */
static _Noreturn void be_init(void)
{
    prctl(PR_SET_NAME, "init");
    change_mask(~0ull);
    runner = NULL;
    be_dispatcher();
}

/* Any other user has only the capability to choose pids, which was for init. */
static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    if (geteuid())
        syscall(SYS_capset, &header, (struct __user_cap_data_struct[2]){{0}, {0}});
}

void become_init(void)
{
    if (schedule->started)
        return;
    for (int file = ISOLATED_OUTPUT; file < ISOLATED_FILES; file++)
        dup2(file, MOVED + file), close(file);
    for (int pipe = MOVED + ISOLATED_OUTPUT; pipe <= MOVED + ISOLATED_ERRORS; pipe++) {
        fcntl(pipe, F_SETPIPE_SZ, PIPE_BYTES);
        fcntl(pipe, F_SETFL, O_NONBLOCK);
    }
    serves = arena->detached && !schedule->plan.is_survey && set_last_pid(PROGRAM_PID - 1);
    if (serves)
        return;
    program = fork_while_installed();
    check_fork();
    if (program)
        be_init();
    close_own_files();
    drop_capabilities();
}

/* ---- Serving ---- */

static bool await_next_plan(void)
{
    char signal = 1;
    return !schedule->has_left_trace && write(MOVED + ISOLATED_CONTROL, &signal, 1) == 1 &&
           read(MOVED + ISOLATED_CONTROL, &signal, 1) == 1;
}

enum {
    STATE_START = offsetof(struct schedule, now),
    STATE_BYTES = offsetof(struct schedule, order) + sizeof(uint16_t) - STATE_START,
};

static struct {
    char state[STATE_BYTES];
    struct scheduled thread;
    uint32_t process_images;
    uint64_t mask;
    char name[16];
} start;

static void go_back_to_start(void)
{
    memset(schedule->threads, 0, schedule->most_live * sizeof *schedule->threads);
    memcpy((char *)schedule + STATE_START, start.state, STATE_BYTES);
    schedule->threads[0] = start.thread;
    arena->process_images = start.process_images;
    schedule->verdict = schedule->has_status = schedule->made.count = 0;
    for (int i = 0; i < 2; i++)
        schedule->outputs[i].size = schedule->outputs[i].hash = 0;
    lseek(STDIN_FILENO, 0, SEEK_SET);
    set_last_pid(PROGRAM_PID - 1);
}

void serve_as_init(void)
{
    if (!serves)
        return;
    schedule->has_left_trace |= !end_helper_thread(); /* It could hold a lock at a fork. */
    runner->pid = runner->tid = PROGRAM_PID;
    start.thread = *runner, start.process_images = arena->process_images;
    memcpy(start.state, (char *)schedule + STATE_START, STATE_BYTES);
    prctl(PR_GET_NAME, start.name);
    start.mask = change_mask(~0ull);
    if (setjmp(run_end) && !await_next_plan())
        _exit(0);
    go_back_to_start();
    program = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    check_fork();
    if (program)
        be_init();
    serves = false;
    runner = schedule->threads;
    set_last_pid(PROGRAM_PID + 1); /* as if QEMU had started its own thread */
    close_own_files();
    drop_capabilities();
    prctl(PR_SET_NAME, start.name);
    change_mask(start.mask);
}
