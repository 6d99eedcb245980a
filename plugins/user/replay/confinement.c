/* The recorded code may be a stranger's, and can take QEMU over, since they share their memory. So
 * the kernel allows the process only what a replay needs: memory, copies of itself, and the
 * descriptors that it has. Those lead to the controller alone. */
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "replay.h"

#if defined(__x86_64__)
#define HOST_ARCH AUDIT_ARCH_X86_64
#else
#define HOST_ARCH AUDIT_ARCH_AARCH64
#endif

#define FETCH(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(test, value, skipped) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skipped)
#define ALLOWED BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSED BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define ALLOW(name) UNLESS(BPF_JEQ, SYS_##name, 1), ALLOWED

enum { LAST_HARMLESS_ADVICE = MADV_KEEPONFORK };

static const struct sock_filter FILTER[] = {
    FETCH(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, HOST_ARCH, 1, 0), REFUSED, FETCH(nr),
    ALLOW(rt_sigprocmask), ALLOW(rt_sigaction), ALLOW(rt_sigreturn), ALLOW(getpid), ALLOW(gettid),
    ALLOW(recvmsg), ALLOW(recvfrom), ALLOW(sendto), ALLOW(read), ALLOW(write), ALLOW(close),
    ALLOW(pwrite64), ALLOW(fallocate),
    ALLOW(mmap), ALLOW(munmap), ALLOW(mprotect), ALLOW(mremap), ALLOW(mincore), ALLOW(brk),
    ALLOW(futex), ALLOW(clock_gettime), ALLOW(gettimeofday), ALLOW(getcpu), ALLOW(getrandom),
    ALLOW(exit), ALLOW(exit_group),
    UNLESS(BPF_JEQ, SYS_madvise, 4), FETCH(args[2]), UNLESS(BPF_JGT, LAST_HARMLESS_ADVICE, 1),
    REFUSED, ALLOWED,
    UNLESS(BPF_JEQ, SYS_clone, 3), FETCH(args[0]), UNLESS(BPF_JEQ, CLONE_PARENT | SIGCHLD, 1),
    ALLOWED, REFUSED,
};

/* A collector of cores would be started whatever their limit. Only root can read all of
 * /proc/self after this. */
void confine(void)
{
    struct sock_fprog program = {sizeof FILTER / sizeof *FILTER, (struct sock_filter *)FILTER};
    if (prctl(PR_SET_DUMPABLE, 0) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program))
        fail(FAILURE_UNCONFINED, errno, 0);
}
