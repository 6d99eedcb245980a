/* Commands and flags that QEMU 7.2 refuses or ignores. */
#include "expect.h"

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static char stack[65536];

static int leave(void *nothing)
{
    return 3;
}

static void adopt_an_orphan(void)
{
    int is_reaper = 0, status;
    EXPECT(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    EXPECT(prctl(PR_GET_CHILD_SUBREAPER, &is_reaper) == 0 && is_reaper == 1);
    EXPECT(IN_CHILD(_exit(fork() ? 0 : 5)) == 0);
    EXPECT(wait(&status) > 0 && WEXITSTATUS(status) == 5);
}

static void wipe_at_a_fork(void)
{
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 1;
    EXPECT(madvise(page, 4096, MADV_WIPEONFORK) == 0);
    EXPECT(IN_CHILD(_exit(*page)) == 0 && *page == 1);
}

static void replace_nothing(void)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    char *pages = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(munmap(pages, 4096) == 0);
    EXPECT(mmap(pages, 8192, PROT_READ, flags, -1, 0) == MAP_FAILED && errno == EEXIST);
    EXPECT(mmap(pages, 4096, PROT_READ, flags, -1, 0) == pages);
}

static void learn_of_a_child(void)
{
    int number = -1;
    pid_t child = clone(leave, stack + sizeof stack, CLONE_PIDFD | SIGCHLD, NULL, &number);
    EXPECT(number > 2 && poll(&(struct pollfd){number, POLLIN}, 1, -1) == 1);
    EXPECT(status_of(child) == 3);
    child = clone(leave, stack + sizeof stack, CLONE_PARENT_SETTID | SIGCHLD, NULL, &number);
    EXPECT(number == child && status_of(child) == 3);
}

int main(void)
{
    adopt_an_orphan();
    wipe_at_a_fork();
    replace_nothing();
    learn_of_a_child();
}
