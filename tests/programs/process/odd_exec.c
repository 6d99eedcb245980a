/* odd_exec HOW PATH ARGS: an unusual exec, with an unusual environment. Prints any error. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

static char *variables[] = {
    "Z=1,2", "bare", "", "A=first", "QEMU_VERSION=8", "QEMU_STRACE=1", "QEMU_SET_ENV=B=2",
    "QEMU_ARGV0=none", "=x", "A=second", "G_DEBUG=help", "_0=ours", "EMUTRACE_EXE=no", NULL};

static void exec_at(int folder, const char *path, char **arguments, int flags)
{
    syscall(SYS_execveat, folder, path, arguments, variables, flags);
}

static int in_memory(const char *path, int flags)
{
    int copy = memfd_create("work", flags);
    sendfile(copy, open(path, O_RDONLY | O_CLOEXEC), NULL, 1 << 24);
    return copy;
}

/* With this stack, Linux takes 128 KiB of strings and pointers. */
static void exec_with_size(char *path, size_t beyond)
{
    setrlimit(RLIMIT_STACK, &(struct rlimit){512 << 10, 8 << 20});
    size_t size = (128 << 10) - 2 * (strlen(path) + 1) - 2 * 8 - 1 + beyond;
    execve(path, (char *[]){path, memset(calloc(size + 1, 1), 'x', size), NULL}, NULL);
}

int main(int argc, char **argv)
{
    char *how = argv[1], *path = argv[2], **arguments = argv + 2;
    if (!strcmp(how, "plain")) {
        execve(path, arguments, variables);
    } else if (!strcmp(how, "nameless")) {
        execve(path, (char *[]){NULL}, NULL);
    } else if (!strcmp(how, "memfd")) {
        exec_at(in_memory(path, 0), "", arguments, AT_EMPTY_PATH);
    } else if (!strcmp(how, "closing-memfd")) {
        fexecve(in_memory(path, MFD_CLOEXEC), arguments, variables);
    } else if (!strcmp(how, "deleted")) {
        link(path, "doomed");
        int file = open("doomed", O_PATH);
        unlink("doomed");
        exec_at(file, "", arguments, AT_EMPTY_PATH);
    } else if (!strcmp(how, "in-folder")) {
        exec_at(open(".", O_RDONLY), path, arguments, 0);
    } else if (!strcmp(how, "no-link")) {
        exec_at(AT_FDCWD, "/proc/self/cwd", arguments, AT_SYMLINK_NOFOLLOW);
    } else if (!strcmp(how, "busy")) {
        open(path, O_WRONLY | O_CLOEXEC);
        execve(path, arguments, variables);
    } else {
        exec_with_size(path, !strcmp(how, "too-large"));
    }
    printf("error %d\n", errno);
    return 1;
}
