/* A parent writes to a pipe, which wakes its child; the child answers through another. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 20 };

__attribute__((noinline)) static int send_byte(int pipe_end)
{
    return write(pipe_end, "x", 1) == 1;
}

__attribute__((noinline)) static int await_byte(int pipe_end)
{
    char byte;
    return read(pipe_end, &byte, 1) == 1;
}

int main(void)
{
    int there[2], back[2], rounds = 0;
    if (pipe(there) || pipe(back))
        return 1;
    if (fork() == 0) {
        close(there[1]);
        while (await_byte(there[0]))
            send_byte(back[1]);
        return 0;
    }
    while (rounds < ROUNDS && send_byte(there[1]) && await_byte(back[0]))
        rounds++;
    close(there[1]);
    wait(NULL);
    printf("%d rounds\n", rounds);
    return 0;
}
