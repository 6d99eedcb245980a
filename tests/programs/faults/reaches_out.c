/* Writes a file, connects to a socket, starts a program and signals a process. The test has set up
 * all four in FOLDER, and PID is its own child.
 *
 * A replay makes none of a guest's syscalls, so as a program this never gets as far as the kernel's
 * filter. With -DIN_QEMU it is a library, which stands for code that has taken QEMU over. It acts
 * when QEMU first answers, and then crashes, or with -DSPINS never gives control back. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static int reach_out(void)
{
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int done = open(FOLDER "/written", O_WRONLY | O_CREAT, 0600) >= 0;
    done += !chdir(FOLDER) &&
            !connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address);
    done += !kill(PID, SIGUSR1);
    char line[16];
    write(1, line, sprintf(line, "%d worked\n", done));
    return execl("/bin/mkdir", "mkdir", FOLDER "/started", NULL);
}

#ifndef IN_QEMU
int main(void)
{
    return reach_out();
}
#else
ssize_t send(int channel, const void *bytes, size_t size, int flags)
{
#ifdef SPINS
    syscall(SYS_clone, 0x8000 /* CLONE_PARENT */ | SIGCHLD, 0, 0, 0, 0);
    for (;;)
        continue;
#endif
    reach_out();
    signal(SIGILL, SIG_DFL);
    __builtin_trap();
}
#endif
