/* In an isolated run the dispatcher is also init. It reaps orphans, takes the program's output, and
 * ends the run with the program. It does so only in its turn, so that all of this repeats. */
#include <sys/wait.h>

#include "qemu/early_fork.h"
#include "scheduler.h"

enum { FIRST_READER = 3, PIPE_BYTES = 1 << 18 };

static pid_t program;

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
        has_taken |= take_from(FIRST_READER + i, &schedule->outputs[i]);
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
    _exit(0);
}

void reap_as_init(void)
{
    if (program)
        reap(WNOHANG);
    if (schedule->has_status)
        end_as_init();
}

void become_init(void)
{
    if (schedule->started)
        return;
    for (int pipe = FIRST_READER; pipe < ISOLATED_FILES; pipe++) {
        fcntl(pipe, F_SETPIPE_SZ, PIPE_BYTES);
        fcntl(pipe, F_SETFL, O_NONBLOCK);
    }
    if ((program = fork_while_installed()) < 0)
        give_up("cannot start the program's process (%s): raise `ulimit -u`", strerror(errno));
    if (program) {
        prctl(PR_SET_NAME, "init"); /* out of the way of the program's `killall` */
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~0ull}, NULL, sizeof(uint64_t));
        be_dispatcher();
    }
    for (int pipe = FIRST_READER; pipe < ISOLATED_FILES; pipe++)
        close(pipe);
}
