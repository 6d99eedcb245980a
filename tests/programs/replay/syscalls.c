/* Takes in what syscalls return and store. */
#include "show.h"

#include <dirent.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>

static void files(void)
{
    char first[100], second[3 * PAGE];
    struct stat status;
    int file = new_file("data", sizeof second);
    readv(file, (struct iovec[]){{first, sizeof first}, {second, sizeof second}}, 2);
    fstat(file, &status);
    SHOW(first), SHOW(second), SHOW(status);
    DIR *folder = opendir("/proc/self");
    for (struct dirent *each; (each = readdir(folder));)
        SHOW(each->d_ino);
    pwrite(file, "copied by the kernel\n", 21, 0);
    EXPECT(sendfile(1, file, &(off_t){0}, 21) == 21);
}

static void sockets(void)
{
    int ends[2];
    char bytes[16], control[CMSG_SPACE(sizeof(struct ucred))];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    send(ends[1], "a datagram", 10, 0);
    struct pollfd ready = {ends[0], POLLIN};
    poll(&ready, 1, -1);
    struct msghdr message = {NULL, 0, &(struct iovec){bytes, sizeof bytes}, 1, control,
                             sizeof control};
    EXPECT(recvmsg(ends[0], &message, 0) == 10);
    SHOW(ready), SHOW(bytes), SHOW(control), SHOW(message);
}

static void children(void)
{
    int ends[2], status;
    struct timespec now;
    struct rusage usage;
    pipe(ends);
    if (!fork()) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        _exit(write(ends[1], &now, sizeof now));
    }
    read(ends[0], &now, sizeof now);
    wait4(-1, &status, 0, &usage);
    SHOW(now), SHOW(status), SHOW(usage);
}

int main(void)
{
    files();
    sockets();
    children();
}
