/* Hands bad pointers to syscalls whose arguments are captured. Prints each call's error. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define TRY(name, ...) printf(#name " %d\n", syscall(SYS_##name, __VA_ARGS__) < 0 ? errno : 0)

int main(void)
{
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(pages, 'x', 4096);
    mprotect(pages + 4096, 4096, PROT_NONE);
    char *wild[] = {NULL, (char *)1, (char *)-1, (char *)-4096, pages + 4096, pages + 4093};
    int pair[2], zeros = open("/dev/zero", O_RDONLY);
    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair);
    for (int i = 0; i < sizeof wild / sizeof *wild; i++) {
        char *bad = wild[i];
        struct iovec vector = {bad, 64};
        struct msghdr message = {.msg_iov = (void *)bad, .msg_iovlen = 2};
        TRY(openat, AT_FDCWD, bad, O_RDONLY);
        TRY(faccessat, AT_FDCWD, bad, F_OK);
        TRY(read, zeros, bad, 64);
        TRY(write, pair[0], bad, -1L);
        TRY(writev, pair[0], bad, 2);
        TRY(writev, pair[0], &vector, 1);
        TRY(sendmsg, pair[0], bad, 0);
        TRY(sendmsg, pair[0], &message, 0);
        TRY(connect, pair[0], bad, 64);
        TRY(clock_nanosleep, 0, 0, bad, bad);
        TRY(execve, bad, bad, bad);
        TRY(execve, "/bin/sh", (char *[]){bad, (char *)1, NULL}, (char *)1);
        TRY(uname, bad);
    }
    return 0;
}
