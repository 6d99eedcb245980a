/* Syscalls whose arguments are all numbers, so that strace's raw output holds all there is. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
    syscall(SYS_sched_yield); /* Marks the end of start-up. */
    syscall(SYS_openat, AT_FDCWD, 0L, O_RDWR | O_CREAT | O_EXCL | O_SYNC | O_CLOEXEC, 0640);
    syscall(SYS_openat, 99, 0L, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
    syscall(SYS_faccessat, AT_FDCWD, 0L, R_OK | X_OK);
    syscall(SYS_unlinkat, 99, 0L, AT_REMOVEDIR);
    syscall(SYS_mknodat, 99, 0L, S_IFIFO | 0600, 0);
    syscall(SYS_lseek, 99, -12L, SEEK_END);
    syscall(SYS_dup3, 99, 98, O_CLOEXEC);
    syscall(SYS_fcntl, 99, F_SETFL, O_WRONLY | O_NONBLOCK);
    syscall(SYS_fcntl, 99, F_SETFD, FD_CLOEXEC);
    syscall(SYS_fcntl, 99, F_DUPFD_CLOEXEC, 10L);
    syscall(SYS_fcntl, 99, F_GETFD);
    syscall(SYS_flock, 99, LOCK_EX | LOCK_NB);
    syscall(SYS_ioctl, 99, TIOCGWINSZ, 0L);
    syscall(SYS_fchown, 99, -1, 12);
    syscall(SYS_fadvise64, 99, 1L << 33, 7L, POSIX_FADV_DONTNEED);
    syscall(SYS_fallocate, 99, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, 1L, 2L);
    syscall(SYS_mmap, 0L, 8192L, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_POPULATE, 99, 0L);
    syscall(SYS_mprotect, 0x1001L, 1L, PROT_NONE);
    syscall(SYS_madvise, 0x1001L, 1L, MADV_FREE);
    syscall(SYS_mremap, 0x1001L, 1L, 2L, MREMAP_MAYMOVE);
    syscall(SYS_msync, 0x1001L, 1L, MS_SYNC);
    syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    syscall(SYS_shutdown, 99, SHUT_RDWR);
    syscall(SYS_sendto, 99, 0L, 0L, MSG_NOSIGNAL | MSG_DONTWAIT, 0L, 0);
    syscall(SYS_setsockopt, 99, SOL_SOCKET, SO_REUSEADDR, 0L, 0);
    syscall(SYS_eventfd2, 5, EFD_CLOEXEC | EFD_SEMAPHORE);
    syscall(SYS_timerfd_create, CLOCK_BOOTTIME, TFD_NONBLOCK);
    syscall(SYS_futex, 0x1001L, FUTEX_WAKE, 1);
    syscall(SYS_prctl, PR_SET_PDEATHSIG, (long)SIGTERM);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, 0L, 0L, 8L);
    syscall(SYS_rt_sigaction, SIGRTMIN, 0L, 0L, 8L);
    syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, 0L, 0L);
    syscall(SYS_wait4, -1, 0L, WNOHANG | WCONTINUED, 0L);
    syscall(SYS_exit_group, 0);
}
