/* What /proc tells of a process that runs under QEMU, be it this one or another. The plugin there
 * has said that its code is one byte long, and lies where the guest's program starts. */
#include <dirent.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include "repairs.h"

enum { STAT_BYTES = 1024, COMMAND_BYTES = 4 * PATH_MAX, TRIES = 1000, NAP_MICROSECONDS = 1000 };
enum { MEMORY_SIZE = 23, CODE_START = 26, CODE_END, BLOCKED_SIGNALS = 32 }; /* fields of stat */

FILE *open_in(int folder, const char *name)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    return file < 0 ? NULL : fdopen(file, "r");
}

static size_t read_in(int folder, const char *name, char *text, size_t size)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    ssize_t count = read(file, text, size - 1);
    close(file);
    text[count = count < 0 ? 0 : count] = 0;
    return count;
}

bool is_in_proc(int descriptor)
{
    struct statfs volume;
    return fstatfs(descriptor, &volume) == 0 && volume.f_type == PROC_SUPER_MAGIC;
}

int open_process(int folder, const char *path)
{
    char parent[PATH_MAX + 1];
    snprintf(parent, sizeof parent, "%.*s.", (int)(basename(path) - path), path);
    int process = openat(folder, parent, O_PATH | O_CLOEXEC);
    if (process < 0 || is_in_proc(process))
        return process;
    close(process);
    return -1;
}

/* The second is the name, which may hold anything. */
char *stat_field(const char *line, int number)
{
    char *at = strrchr(line, ')');
    for (int field = 2; at && field < number; field++)
        at = strchr(at + 1, ' ');
    return at ? at + 1 : NULL;
}

static uint64_t stat_number(const char *line, int number)
{
    return number_after("", stat_field(line, number), 0);
}

/* Gives 0 unless the guest has begun. It waits for the kernel to finish an exec. */
uint64_t program_address(int process)
{
    char line[STAT_BYTES];
    for (int tries = 0; tries < TRIES; tries++, usleep(NAP_MICROSECONDS)) {
        read_in(process, "stat", line, sizeof line);
        if (stat_number(line, CODE_END) || !stat_number(line, MEMORY_SIZE))
            break;
    }
    uint64_t start = stat_number(line, CODE_START);
    return stat_number(line, CODE_END) == start + 1 ? start : 0;
}

/* Gives the first entry of a file that starts with the prefix, or NULL. The caller frees it. */
static char *find_entry(int process, const char *name, char separator, const char *prefix)
{
    FILE *file = open_in(process, name);
    char *entry = NULL;
    bool is_found = false;
    for (size_t room = 0; file && !is_found && getdelim(&entry, &room, separator, file) > 0;)
        is_found = strncmp(entry, prefix, strlen(prefix)) == 0;
    if (file)
        fclose(file);
    if (!is_found)
        free(entry);
    return is_found ? entry : NULL;
}

/* Until the guest begins, the command line and the variables are QEMU's. See handover.c. */
static bool find_coming_program(int process, char path[PATH_MAX])
{
    static const char OPTION[] = ",arena=", VARIABLE[] = "EMUTRACE_EXE=";
    char command[COMMAND_BYTES];
    size_t size = read_in(process, "cmdline", command, sizeof command);
    char *entry = memmem(command, size, OPTION, strlen(OPTION))
                      ? find_entry(process, "environ", 0, VARIABLE)
                      : NULL;
    bool is_found = entry;
    snprintf(path, PATH_MAX, "%s", is_found ? entry + strlen(VARIABLE) : "");
    free(entry);
    return is_found;
}

bool find_program(int process, char path[PATH_MAX])
{
    uint64_t address = program_address(process);
    if (!address && find_coming_program(process, path))
        return true;
    if (!address && !(address = program_address(process))) /* It may have begun meanwhile. */
        return false;
    snprintf(path, PATH_MAX, "%08lx-", address);
    char *line = find_entry(process, "maps", '\n', path), *name = line ? strchr(line, '/') : NULL;
    bool is_found = name;
    if (is_found)
        snprintf(path, PATH_MAX, "%.*s", (int)strcspn(name, "\n"), name);
    free(line);
    return is_found;
}

bool is_emulated(int process)
{
    char path[PATH_MAX];
    return program_address(process) || find_program(process, path);
}

/* It is the first that the process started, unless we have ended it. A guest's never block SIGBUS
 * for long. */
pid_t helper_thread_in(int process)
{
    int folder = openat(process, "task", O_RDONLY | O_CLOEXEC);
    DIR *tasks = fdopendir(folder >= 0 ? folder : openat(process, "..", O_RDONLY | O_CLOEXEC));
    if (!tasks)
        return 0;
    seekdir(tasks, HELPERS_POSITION);
    const struct dirent *second = readdir(tasks);
    pid_t tid = second ? number_after("", second->d_name, 0) : 0;
    char line[STAT_BYTES];
    snprintf(line, sizeof line, "%d/stat", tid);
    read_in(dirfd(tasks), line, line, sizeof line);
    closedir(tasks);
    return stat_number(line, BLOCKED_SIGNALS) >> (SIGBUS - 1) & 1 ? tid : 0;
}
