/* What a process can learn of itself and of others. With an argument: waits for its input's end. */
#include "expect.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static int input[2];

static char *path_of(pid_t pid, const char *name)
{
    char *path;
    EXPECT(asprintf(&path, "/proc/%d/%s", pid, name) > 0);
    return path;
}

static char *text_in(int file)
{
    static char text[8192];
    ssize_t size = pread(file, text, sizeof text - 1, 0);
    EXPECT(size > 0);
    text[size] = 0;
    return text;
}

static char *text_of(pid_t pid, const char *name)
{
    int file = open(path_of(pid, name), O_RDONLY);
    char *text = text_in(file);
    close(file);
    return text;
}

static int threads_in(const char *status)
{
    return atoi(strstr(status, "Threads:") + strlen("Threads:"));
}

/* In batches of the given size. */
static int entries_of(const char *path, size_t batch)
{
    char bytes[4096];
    int folder = open(path, O_RDONLY), count = 0;
    for (long size; (size = syscall(SYS_getdents64, folder, bytes, batch)) > 0;)
        for (long at = 0; at < size; at += ((struct dirent64 *)(bytes + at))->d_reclen)
            count++;
    close(folder);
    return count;
}

static void expect_threads(pid_t pid, int count)
{
    char *tasks = path_of(pid, "task"), *field = strrchr(text_of(pid, "stat"), ')');
    for (int i = 2; i < 20; i++)
        field = strchr(field + 1, ' ');
    EXPECT(atoi(field) == count && threads_in(text_of(pid, "status")) == count);
    EXPECT(entries_of(tasks, 4096) == 2 + count && entries_of(tasks, 40) == 2 + count);
    struct stat status;
    EXPECT(stat(tasks, &status) == 0 && status.st_nlink == 2 + count);
}

static void *await_the_end(void *nothing)
{
    EXPECT(read(input[0], &(char){0}, 1) == 0);
    return NULL;
}

static void count_threads(void)
{
    int status = open("/proc/self/status", O_RDONLY);
    expect_threads(getpid(), 1);
    pthread_t thread;
    for (int i = 0; i < 8; i++)
        pthread_create(&thread, NULL, await_the_end, NULL);
    expect_threads(getpid(), 9);
    EXPECT(threads_in(text_in(status)) == 9);
}

static void show_limits(void)
{
    EXPECT(setrlimit(RLIMIT_AS, &(struct rlimit){1 << 30, 3u << 30}) == 0);
    const char *line = "Max address space         1073741824           3221225472           bytes";
    EXPECT(strstr(text_of(getpid(), "limits"), line));
}

static void copy(const char *from, const char *to)
{
    char bytes[65536];
    int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0700);
    for (ssize_t size; (size = read(source, bytes, sizeof bytes)) > 0;)
        EXPECT(write(target, bytes, size) == size);
    EXPECT(close(source) == 0 && close(target) == 0);
}

static void expect_program(pid_t pid, const char *path)
{
    char *link = path_of(pid, "exe"), target[PATH_MAX] = "";
    EXPECT(readlink(link, target, sizeof target) > 0 && strcmp(target, realpath(path, NULL)) == 0);
    struct stat file, linked, opened;
    int descriptor = open(link, O_RDONLY);
    EXPECT(stat(path, &file) == 0 && stat(link, &linked) == 0 && fstat(descriptor, &opened) == 0);
    EXPECT(linked.st_ino == file.st_ino && opened.st_ino == file.st_ino);
    EXPECT(open(path, O_WRONLY) < 0 && errno == ETXTBSY);
    EXPECT(truncate(path, 0) < 0 && errno == ETXTBSY);
    EXPECT(open(path, O_WRONLY | O_CREAT | O_EXCL, 0) < 0 && errno == EEXIST);
}

static void watch_a_child(const char *self)
{
    int started[2], ready[2];
    copy(self, "copy");
    EXPECT(pipe2(started, O_CLOEXEC) == 0 && pipe(ready) == 0);
    pid_t child = fork();
    if (!child) {
        dup2(input[0], 0), dup2(ready[1], 1);
        execl("copy", "copy", "wait", NULL);
    }
    close(started[1]);
    EXPECT(read(started[0], &(char){0}, 1) == 0);
    expect_program(child, "copy");
    EXPECT(read(ready[0], &(char){0}, 1) == 1);
    expect_program(child, "copy");
    expect_threads(child, 1);
    int status = open(path_of(child, "status"), O_RDONLY);
    close(input[1]);
    EXPECT(status_of(child) == 0 && open("copy", O_WRONLY) >= 0 && unlink("copy") == 0);
    EXPECT(read(status, &(char){0}, 1) < 0 && errno == ESRCH);
}

int main(int count, char **arguments)
{
    if (count > 1)
        return write(1, "", 1) != 1 || read(0, &(char){0}, 1);
    EXPECT(pipe2(input, O_CLOEXEC) == 0);
    EXPECT(IN_CHILD(count_threads()) == 0 && IN_CHILD(show_limits()) == 0);
    EXPECT(IN_CHILD(expect_program(getppid(), arguments[0])) == 0);
    watch_a_child(arguments[0]);
}
