/* Makes syscalls that write, each into an area of its own, and prints what it finds changed there.
 * A line has the call's name, the area's address, and its bytes before and after. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { AREA = 512, AREAS = 200, FILLER = 0x55 };
static _Alignas(8) char areas[AREAS][AREA], before[AREA];
static char *p = areas[0], *q = areas[0] + AREA / 2; /* the two halves of the present one */

static void print(const volatile char *bytes)
{
    static char text[2 * AREA + 2] = " ";
    for (int i = 0; i < AREA; i++) {
        text[1 + 2 * i] = "0123456789abcdef"[bytes[i] >> 4 & 15];
        text[2 + 2 * i] = "0123456789abcdef"[bytes[i] & 15];
    }
    fputs(text, stdout);
}

static void report(const char *name)
{
    printf("%s %p", name, (void *)p);
    print(before);
    print(p);
    puts("");
    p += AREA, q += AREA;
}

#define NAMED(name, call) (memcpy(before, p, AREA), call, report(name))
#define RAW(name, ...) NAMED(#name, syscall(SYS_##name, __VA_ARGS__))
#define LIBC(name, ...) NAMED(#name, name(__VA_ARGS__))
#define IOCTL(descriptor, command) NAMED(#command, ioctl(descriptor, command, p))
#define AS(type, address) (*(type *)(address))

static void files(void)
{
    int file = open("/proc/self/exe", O_RDONLY), sink = open("/dev/null", O_WRONLY);
    RAW(read, file, p, 21);
    LIBC(pread, file, p, 9, 3);
    LIBC(readv, file, (struct iovec[]){{p, 3}, {q, 4}}, 2);
    LIBC(preadv, file, (struct iovec[]){{p, 3}, {q, 4}}, 2, 1);
    RAW(getdents64, open("/", O_RDONLY), p, 100);
    RAW(readlinkat, AT_FDCWD, "/proc/self/cwd", p, 5);
    RAW(getcwd, p, AREA);
    RAW(getrandom, p, 16, 0);
    RAW(pipe2, p, 0);
    RAW(statx, file, "", AT_EMPTY_PATH, 0x7ff, p);
    RAW(fstatfs, file, p);
    AS(long, p) = 0, RAW(sendfile, sink, file, p, 5);
    AS(int, p) = 64, RAW(name_to_handle_at, file, "", p, q, AT_EMPTY_PATH);
    AS(struct flock, p) = (struct flock){F_WRLCK}, RAW(fcntl, file, F_GETLK, p);
    AS(struct flock64, p) = (struct flock64){F_WRLCK}, LIBC(fcntl64, file, F_OFD_GETLK, p);
    RAW(fcntl, file, F_GETOWN_EX, p);
    IOCTL(file, FIGETBSZ);
#ifdef SYS_fstat64
    RAW(fstat64, file, p);
    RAW(fstatat64, file, "", p, AT_EMPTY_PATH);
    RAW(fstatfs64, file, 84, p);
    RAW(_llseek, file, 0, 5, p, SEEK_SET);
#else
    RAW(fstat, file, p);
    RAW(newfstatat, file, "", p, AT_EMPTY_PATH);
#endif
    int terminal = open("/dev/ptmx", O_RDWR | O_NOCTTY);
    IOCTL(terminal, TCGETS);
    IOCTL(terminal, TIOCGPTN);
    IOCTL(terminal, TIOCGWINSZ);
    IOCTL(terminal, TIOCGETD);
    IOCTL(terminal, TIOCOUTQ);
}

static struct msghdr message_into(char *where)
{
    static struct iovec vectors[2];
    static int used;
    vectors[used % 2] = (struct iovec){where, 4};
    return (struct msghdr){where + 8, 6, &vectors[used++ % 2], 1, where + 16, 32};
}

/* Through the C library, which on some guests takes the way of socketcall. */
static void sockets(void)
{
    int *ends = (int *)p;
    LIBC(socketpair, AF_UNIX, SOCK_DGRAM, 0, ends);
    int from = ends[0], to = ends[1], internet = socket(AF_INET, SOCK_DGRAM, 0);
    bind(from, &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t));
    setsockopt(to, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    for (int i = 0; i < 6; i++)
        write(from, "kernel", 6);
    IOCTL(to, FIONREAD);
    LIBC(recv, to, p, 3, MSG_TRUNC);
    AS(int, q) = 5, LIBC(recvfrom, to, p, 20, 0, (void *)(q + 8), (void *)q);
    AS(struct msghdr, p) = message_into(q), LIBC(recvmsg, to, (void *)p, 0);
    struct mmsghdr *many = (void *)p;
    many[0].msg_hdr = message_into(q), many[1].msg_hdr = message_into(q + 64);
    LIBC(recvmmsg, to, many, 2, 0, NULL);
    many = (void *)p;
    many[0].msg_hdr = many[1].msg_hdr = (struct msghdr){.msg_iov = &(struct iovec){"x", 1}, 1};
    LIBC(sendmmsg, from, many, 2, 0);
    AS(int, q) = 99, LIBC(getsockname, from, (void *)p, (void *)q);
    AS(int, q) = 99, LIBC(getpeername, to, (void *)p, (void *)q);
    AS(int, q) = 99, LIBC(getsockopt, to, SOL_SOCKET, SO_PEERCRED, p, (void *)q);
    strcpy(p, "lo"), IOCTL(internet, SIOCGIFINDEX);
    strcpy(p, "lo"), IOCTL(internet, SIOCGIFFLAGS);
    strcpy(p, "lo"), IOCTL(internet, SIOCGIFHWADDR);
    strcpy(p, "lo"), IOCTL(internet, SIOCGIFMTU);
    strcpy(p, "lo"), IOCTL(internet, SIOCGIFMAP);
    AS(int, p + IFNAMSIZ) = 1, IOCTL(internet, SIOCGIFNAME);
    AS(struct ifconf, p) = (struct ifconf){99, {q}}, IOCTL(internet, SIOCGIFCONF);

    AS(struct pollfd, p) = (struct pollfd){to, POLLIN}, AS(struct timespec, q) = (struct timespec){9};
    RAW(ppoll, p, 1, q, NULL, 8);
    memset(p, 0, 8), FD_SET(to, (fd_set *)p), FD_SET(from, (fd_set *)p);
    AS(struct timespec, q) = (struct timespec){9}, RAW(pselect6, 30, p, NULL, NULL, q, NULL);
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, to, &(struct epoll_event){EPOLLIN, {.u64 = 7}});
    RAW(epoll_pwait, set, p, 4, 0, NULL, 8);
}

static void do_nothing(int signal)
{
    (void)signal;
}

static void times_and_signals(void)
{
    struct timespec long_while = {99};
    signal(SIGALRM, do_nothing);
    RAW(setitimer, ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, p);
    RAW(nanosleep, &long_while, p);
    RAW(clock_nanosleep, CLOCK_MONOTONIC, 0, &long_while, p);
    RAW(getitimer, ITIMER_REAL, p);
    setitimer(ITIMER_REAL, &(struct itimerval){{0}, {0}}, NULL);
    RAW(clock_gettime, CLOCK_REALTIME, p);
    RAW(clock_getres, CLOCK_REALTIME, p);
    RAW(gettimeofday, p, q);
    RAW(times, p);
    AS(int, p) = 0, RAW(adjtimex, p);
    int *timer = (int *)p, clock = timerfd_create(CLOCK_MONOTONIC, 0);
    RAW(timer_create, CLOCK_MONOTONIC, NULL, timer);
    RAW(timer_settime, *timer, 0, &(struct itimerspec){{0}, {99}}, p);
    RAW(timer_gettime, *timer, p);
    RAW(timerfd_settime, clock, 0, &(struct itimerspec){{0}, {99}}, p);
    RAW(timerfd_gettime, clock, p);
#ifdef SYS_clock_gettime64
    RAW(clock_gettime64, CLOCK_REALTIME, p);
    RAW(timer_gettime64, *timer, p);
    RAW(timerfd_gettime64, clock, p);
#endif
    sigset_t user;
    sigemptyset(&user), sigaddset(&user, SIGUSR1);
    RAW(rt_sigaction, SIGALRM, NULL, p, 8);
    RAW(rt_sigprocmask, SIG_BLOCK, &user, p, 8);
    raise(SIGUSR1);
    RAW(rt_sigpending, p, 8);
    RAW(rt_sigtimedwait, &user, p, NULL, 8);
    RAW(sigaltstack, NULL, p);
#ifdef SYS_sigaction
    RAW(sigaction, SIGALRM, NULL, p);
    RAW(sigprocmask, SIG_BLOCK, NULL, p);
    RAW(sigpending, p);
#endif
}

static void processes(void)
{
    fflush(stdout);
    for (int i = 0; i < 2; i++)
        if (!fork())
            _exit(3);
    RAW(wait4, -1, p, 0, q);
    RAW(waitid, P_ALL, 0, p, WEXITED, q);
    RAW(uname, p);
    RAW(sysinfo, p);
    RAW(getrusage, RUSAGE_SELF, p);
    RAW(prlimit64, 0, RLIMIT_NOFILE, NULL, p);
    RAW(getresuid, p, p + 8, q);
    RAW(getcpu, p, q, NULL);
    RAW(sched_getaffinity, 0, 128, p);
    RAW(sched_getparam, 0, p);
    RAW(sched_getattr, 0, p, 48, 0);
    RAW(prctl, PR_GET_NAME, p);
    RAW(prctl, PR_GET_PDEATHSIG, p);
    RAW(capget, p, NULL);
    AS(int, p) = _LINUX_CAPABILITY_VERSION_3, AS(int, p + 4) = 0, RAW(capget, p, q);
    RAW(mincore, mmap(NULL, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 9000, p);
    RAW(futex, p, FUTEX_WAKE_OP_PRIVATE, 1, 1, q, FUTEX_OP(FUTEX_OP_SET, 7, FUTEX_OP_CMP_EQ, 0));
    AS(int, p) = 0, RAW(futex, p, FUTEX_LOCK_PI_PRIVATE, 0, NULL);
#ifdef __x86_64__
    RAW(arch_prctl, 0x1003, p);
#endif
}

#ifdef SYS_ipc
enum { SEMCTL = 3, MSGCTL = 14, SHMCTL = 24, WIDE = 0x100 };
#define CONTROL(name, call, id, command) NAMED(#name, syscall(SYS_ipc, call, id, command | WIDE, 0, p))
#define SEMAPHORES(set, command) NAMED("semctl", syscall(SYS_ipc, SEMCTL, set, 0, command | WIDE, &p))
#else
#define CONTROL(name, call, id, command) RAW(name, id, command, p)
#define SEMAPHORES(set, command) RAW(semctl, set, 0, command, p)
#endif

static void system_v(void)
{
    int queue = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 3, 0600);
    int segment = shmget(IPC_PRIVATE, 4096, 0600);
    msgsnd(queue, &(struct { long type; char text[5]; }){7, "hello"}, 5, 0);
    LIBC(msgrcv, queue, p, 20, 0, 0);
    CONTROL(msgctl, MSGCTL, queue, IPC_STAT);
    CONTROL(msgctl, MSGCTL, queue, IPC_INFO);
    SEMAPHORES(set, IPC_STAT);
    SEMAPHORES(set, GETALL);
    SEMAPHORES(set, IPC_INFO);
    CONTROL(shmctl, SHMCTL, segment, IPC_STAT);
    CONTROL(shmctl, SHMCTL, segment, IPC_INFO);
    CONTROL(shmctl, SHMCTL, segment, SHM_INFO);
    msgctl(queue, IPC_RMID, NULL), semctl(set, 0, IPC_RMID), shmctl(segment, IPC_RMID, NULL);
}

int main(void)
{
    memset(areas, FILLER, sizeof areas);
    files();
    sockets();
    times_and_signals();
    processes();
    system_v();
    return 0;
}
