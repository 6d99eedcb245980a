/* Loads the library FIRST in each way that is named, each in a child that exits at once. Whatever
 * then happens to the file, with the help of SECOND, only FIRST's code runs. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

typedef void routine(void);
static int first, second;

static int fill(int file, int source)
{
    char bytes[1 << 16];
    for (off_t at = 0, count; (count = pread(source, bytes, sizeof bytes, at)) > 0; at += count)
        assert(write(file, bytes, count) == count);
    return file;
}

static const char *save(const char *path, int source)
{
    close(fill(creat(path, 0755), source));
    utime(path, &(struct utimbuf){0}); /* as if it were old */
    return path;
}

static routine *load(const char *path)
{
    int next = dup(0);
    close(next);
    void *library = dlopen(path, RTLD_NOW);
    assert(library && dup(0) == next);
    return dlsym(library, "enter");
}

static routine *load_and_close(int file)
{
    char path[32];
    sprintf(path, "/proc/self/fd/%d", file);
    routine *enter = load(path);
    close(file);
    return enter;
}

#define WAY(name) if (strcmp(way, name) == 0)

static void take(const char *way)
{
    char path[64];
    routine *enter = NULL;
    sprintf(path, "./%s.so", way);
    WAY("renamed") {
        enter = load(save(path, first));
        rename(save("next", second), path);
    }
    WAY("unlinked") {
        enter = load(save(path, first));
        unlink(path);
    }
    WAY("unlinked-before") {
        int file = open(save(path, first), O_RDONLY);
        unlink(path);
        enter = load_and_close(file);
    }
    WAY("memfd")
        enter = load_and_close(fill(memfd_create("plug", 0), first));
    WAY("tmpfile")
        enter = load_and_close(fill(open("/dev/shm", O_TMPFILE | O_RDWR, 0600), first));
    WAY("odd")
        enter = load(save("./odd \n\xff name", first));
    WAY("undumpable") {
        prctl(PR_SET_DUMPABLE, 0);
        enter = load(save(path, first));
        unlink(path);
    }
    WAY("chroot") {
        mkdir("root", 0755);
        save("root/chroot.so", first);
        assert(chroot("root") == 0);
        enter = load("/chroot.so");
    }
    WAY("rewritten") {
        load(save(path, first))();
        save(path, second);
        return;
    }
    WAY("truncated") {
        load(save(path, first))();
        assert(truncate(path, 0) == 0);
        return;
    }
    enter();
}

int main(int count, char **words)
{
    first = open(words[1], O_RDONLY);
    second = open(words[2], O_RDONLY);
    for (int i = 3, status; i < count; i++) {
        if (fork() == 0) {
            take(words[i]);
            _exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    }
    return 0;
}
