/* A stranger's guest may take QEMU over, since emulation is no security boundary. So once QEMU has
 * opened its files, and before it loads anything of the guest's making, the kernel leaves it only
 * its memory, its threads and the descriptors that it has. */
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>

#include "system.h"

#if defined(__x86_64__)
#define HOST_ARCH AUDIT_ARCH_X86_64
#define ALLOW_OLD_CALLS ALLOW(poll), ALLOW(select), ALLOW(epoll_wait), ALLOW(time),
#else
#define HOST_ARCH AUDIT_ARCH_AARCH64
#define ALLOW_OLD_CALLS
#endif

#define FETCH(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(test, value, skipped) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skipped)
#define ALLOWED BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSED BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS) /* libc tries older calls */
#define ALLOW(name) UNLESS(BPF_JEQ, SYS_##name, 1), ALLOWED
#define ALLOW_IF(name, argument, test, value) \
    UNLESS(BPF_JEQ, SYS_##name, 4), FETCH(args[argument]), UNLESS(test, value, 1), ALLOWED, REFUSED

static int install_filter(void)
{
    struct sock_filter filter[] = {
        FETCH(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, HOST_ARCH, 1, 0), REFUSED, FETCH(nr),
        ALLOW(futex), ALLOW(ppoll), ALLOW(read), ALLOW(write), ALLOW(readv), ALLOW(writev),
        ALLOW(pread64), ALLOW(pwrite64), ALLOW(preadv), ALLOW(pwritev), ALLOW(preadv2),
        ALLOW(pwritev2), ALLOW(lseek), ALLOW(close), ALLOW(dup), ALLOW(fstat), ALLOW(fsync),
        ALLOW(fdatasync), ALLOW(ftruncate), ALLOW(fallocate), ALLOW(eventfd2), ALLOW(pselect6),
        ALLOW(epoll_create1), ALLOW(epoll_ctl), ALLOW(epoll_pwait), ALLOW(sendmsg), ALLOW(recvmsg),
        ALLOW(sendto), ALLOW(recvfrom), ALLOW(shutdown), ALLOW(getsockopt), ALLOW(getsockname),
        ALLOW(getpeername), ALLOW(mmap), ALLOW(munmap), ALLOW(mprotect), ALLOW(mremap), ALLOW(brk),
        ALLOW(membarrier), ALLOW(rt_sigaction), ALLOW(rt_sigprocmask), ALLOW(rt_sigreturn),
        ALLOW(sigaltstack), ALLOW(restart_syscall), ALLOW(getpid), ALLOW(gettid),
        ALLOW(set_robust_list), ALLOW(rseq), ALLOW(sched_yield), ALLOW(sched_getaffinity),
        ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(nanosleep), ALLOW(clock_nanosleep),
        ALLOW(fadvise64), ALLOW(getrandom), ALLOW(exit), ALLOW(exit_group), ALLOW_OLD_CALLS
        ALLOW_IF(tgkill, 0, BPF_JEQ, getpid()), ALLOW_IF(clone, 0, BPF_JSET, CLONE_THREAD),
        ALLOW_IF(newfstatat, 3, BPF_JSET, AT_EMPTY_PATH), ALLOW_IF(prctl, 0, BPF_JEQ, PR_SET_NAME),
        /* Later advice reaches the host's pages. */
        UNLESS(BPF_JEQ, SYS_madvise, 4), FETCH(args[2]), UNLESS(BPF_JGT, MADV_DODUMP, 1), REFUSED,
        ALLOWED,
        /* A descriptor's owner would get signals. */
        UNLESS(BPF_JEQ, SYS_fcntl, 6), FETCH(args[1]), UNLESS(BPF_JEQ, F_SETOWN, 1), REFUSED,
        UNLESS(BPF_JEQ, F_SETOWN_EX, 1), REFUSED, ALLOWED,
        REFUSED,
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    errno = EBUSY; /* A thread that can't follow sets none. */
    bool has_failed =
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program);
    return has_failed ? errno : 0;
}

static void *await_order(void *socket)
{
    uint8_t byte;
    if (read((intptr_t)socket, &byte, 1) == 1) {
        byte = install_filter();
        if (write((intptr_t)socket, &byte, 1) != 1)
            give_up("the controller has gone");
    }
    return NULL;
}

void confine_when_told(int socket)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, await_order, (void *)(intptr_t)socket))
        give_up("cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
