/* secret [WORD]: spreads the value of API_TOKEN about, which the file "settings" holds too. */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char seen[1 << 16];

static void on_signal(int number)
{
}

static void through_pipe(const char *value, size_t size, size_t piece)
{
    int ends[2];
    pipe(ends);
    if (!fork())
        _exit(write(ends[1], value, size) < 0);
    wait(NULL);
    for (size_t at = 0; at < size; at += piece)
        read(ends[0], seen + at, piece);
}

/* Registers that a syscall does not use are logged with it, and again with a signal's frame. */
static void through_registers(const char *value)
{
    long words[4];
    memcpy(words, value + 3, sizeof words);
    signal(SIGUSR1, on_signal);
    syscall(SYS_kill, getpid(), SIGUSR1, words[0], words[1], words[2], words[3]);
}

static const char *mapped(const char *path)
{
    return mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0);
}

int main(int argc, char **argv)
{
    const char *value = getenv("API_TOKEN");
    size_t size = strlen(value);
    through_registers(value);
    int same = !memcmp(mapped("settings"), value, size);
    for (size_t piece = 1; piece < size; piece *= 13) {
        through_pipe(value, size, piece);
        same += !memcmp(seen, value, size);
    }
    read(open("/proc/self/environ", O_RDONLY), seen, sizeof seen);
    printf("%d %s\n", same, argc > 1 ? argv[1] : "");
}
