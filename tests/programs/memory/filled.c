/* Has syscalls fill variables. The C library's types say how large the results are. */
#define _GNU_SOURCE
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

int by_socketpair[2], by_wait4;
char by_read[5], by_readv[6], by_recvmsg[3], untouched[64];
struct stat by_newfstatat;
struct utsname by_uname;
struct rusage by_getrusage;
struct epoll_event by_epoll_pwait;
sa_family_t by_getsockname;
struct pollfd polled;

int main(void)
{
    int *ends = by_socketpair, set = epoll_create1(0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    write(ends[1], "hello, big world", 16);
    read(ends[0], by_read, sizeof by_read);
    struct iovec halves[] = {{by_readv, 2}, {by_readv + 2, 4}}, whole = {by_recvmsg, 3};
    readv(ends[0], halves, 2);
    recvmsg(ends[0], &(struct msghdr){.msg_iov = &whole, .msg_iovlen = 1}, 0);
    getsockname(ends[0], (void *)&by_getsockname, &(socklen_t){sizeof by_getsockname});
    epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u64 = 7}});
    epoll_pwait(set, &by_epoll_pwait, 1, -1, NULL);
    polled = (struct pollfd){ends[0], POLLIN, 0};
    ppoll(&polled, 1, NULL, NULL);
    fstatat(ends[0], "", &by_newfstatat, 0x1000);
    uname(&by_uname);
    getrusage(RUSAGE_SELF, &by_getrusage);
    read(-1, untouched, sizeof untouched);
    if (!fork())
        _exit(3);
    return wait4(-1, &by_wait4, 0, NULL) < 0;
}
