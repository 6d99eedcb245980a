/* In /proc, each QEMU has one thread too many and the limits of limits.c, and QEMU 7.2 fills its
 * own stat with zeros. For such a file the guest gets a corrected copy, which we write anew
 * whenever it is read from its start. */
#include <fnmatch.h>

#include "repairs.h"

enum { THREAD_COUNT = 20 }; /* a field of stat */
enum { COPY_DESCRIPTORS = 1 << 16, LISTING_BYTES = 4096 };
static const char COPY_PREFIX[] = "/memfd:", COPY_SUFFIX[] = " (deleted)";

static bool may_be_copy[COPY_DESCRIPTORS];

/* ---- Files ---- */

static void correct_line(FILE *copy, int process, const char *name, const char *line)
{
    static const char THREADS[] = "Threads:\t";
    const char *count = strcmp(name, "stat") == 0 ? stat_field(line, THREAD_COUNT)
                        : strncmp(line, THREADS, strlen(THREADS)) == 0 ? line + strlen(THREADS)
                                                                       : NULL;
    long threads = number_after("", count, 0);
    if (threads > 1 && helper_thread_in(process))
        fprintf(copy, "%.*s%ld%s", (int)(count - line), line, threads - 1,
                count + strcspn(count, " \n"));
    else if (!correct_limit(copy, line))
        fputs(line, copy);
}

/* False if the process has gone, or the guest may write no such file. */
static bool fill_copy(int descriptor, int process, const char *name)
{
    FILE *original = open_in(process, name);
    if (!original)
        return false;
    char *text = NULL, *line = NULL;
    size_t size = 0, room = 0;
    FILE *copy = open_memstream(&text, &size);
    while (getdelim(&line, &room, strcmp(name, "stat") ? '\n' : 0, original) > 0)
        correct_line(copy, process, name, line);
    fclose(original);
    fclose(copy);
    bool is_written = size && size <= guests_limit(RLIMIT_FSIZE) &&
                      pwrite(descriptor, text, size, 0) > 0 && ftruncate(descriptor, size) == 0;
    free(line);
    free(text);
    return is_written;
}

/* The copy is named by the original's path. QEMU's own stat stays if the kernel was never told
 * where the guest's stack is. */
static void after_open(struct call *call)
{
    struct path path;
    if (call->result < 0 || !read_path(call, &path))
        return;
    const char *name = basename(path.text);
    if (strcmp(name, "stat") && strcmp(name, "status") && strcmp(name, "limits"))
        return;
    int process = open_process(path.folder, path.text);
    char original[PATH_MAX + sizeof "/limits"];
    if (process >= 0 && path_of_descriptor(process, original) &&
        (is_in_proc(call->result) ? is_emulated(process) : program_address(process))) {
        int copy = memfd_create(strcat(strcat(original, "/"), name), MFD_CLOEXEC);
        if (copy >= 0 && fill_copy(copy, process, name)) {
            reopen(call->result, copy);
            may_be_copy[call->result % COPY_DESCRIPTORS] = true;
        } else {
            close(copy);
        }
    }
    close(process);
}

static void before_read(struct call *call)
{
    uint32_t descriptor = call->arguments[0];
    bool *may_be = &may_be_copy[descriptor % COPY_DESCRIPTORS];
    char link[PATH_MAX], *path = link + strlen(COPY_PREFIX);
    size_t length = *may_be ? path_of_descriptor(descriptor, link) : 0;
    if (!length)
        return;
    if (fnmatch("/memfd:/*[0-9]/* (deleted)", link, 0) != 0) {
        *may_be = false;
        return;
    }
    link[length - strlen(COPY_SUFFIX)] = 0;
    /* On Arm the offset comes one register later, and on i386 that is its high half. */
    const uint64_t *offset = call->arguments + 3;
    if (is_call_of(call, "pread64") ? offset[0] || (guest->word_size == 4 && offset[1])
                                    : lseek(descriptor, 0, SEEK_CUR) != 0)
        return;
    int process = open_process(AT_FDCWD, path);
    if (process >= 0)
        fill_copy(descriptor, process, basename(path));
    else if (errno == ENOENT && access("/proc/self", F_OK) == 0)
        skip_call(call, -ESRCH);
    close(process);
}

/* ---- The folder of threads ---- */

static pid_t helper_thread_beside(int folder, const char *path)
{
    int process = open_process(folder, path);
    pid_t thread = process >= 0 && is_emulated(process) ? helper_thread_in(process) : 0;
    close(process);
    return thread;
}

static THREAD_LOCAL pid_t hidden;

/* A batch of that thread alone would become empty, which ends a listing. */
static void before_listing(struct call *call)
{
    int folder = call->arguments[0];
    char path[PATH_MAX];
    bool has_threads = is_in_proc(folder) && path_of_descriptor(folder, path) &&
                       strcmp(basename(path), "task") == 0;
    hidden = has_threads ? helper_thread_beside(folder, "../task") : 0;
    if (hidden && lseek(folder, 0, SEEK_CUR) == HELPERS_POSITION)
        lseek(folder, HELPERS_POSITION + 1, SEEK_SET);
}

/* An entry has two words, its length, in the newer call its type, and its name. */
static void after_listing(struct call *call)
{
    bool is_new = is_call_of(call, "getdents64");
    size_t length_at = 2 * (is_new ? sizeof(uint64_t) : guest->word_size), length = 1;
    uint64_t at = call->arguments[1], end = at + call->result;
    for (; hidden && call->result > 0 && at < end && length; at += length) {
        char bytes[LISTING_BYTES] = "";
        length = guest_number(at + length_at, sizeof(uint16_t));
        guest_string(at + length_at + sizeof(uint16_t) + is_new, bytes, NAME_MAX);
        if (number_after("", bytes, 0) != hidden)
            continue;
        for (size_t step = 1; step && at + length < end; at += step) {
            step = guest_read(at + length, bytes, smaller(sizeof bytes, end - at - length));
            guest_write(at, bytes, step);
        }
        call->result -= length;
        return;
    }
}

/* The folder's count of links tells the number of threads too. In any struct stat, the count's low
 * half is at one place, unless that holds the mode or the high half. */
static void after_stat(struct call *call)
{
    enum { LINKS = 16 };
    struct path path;
    if (call->result || !read_path(call, &path))
        return;
    char *last = strchr(path.text, 0) - 1;
    *last = *last == '/' ? 0 : *last;
    if (strcmp(basename(path.text), "task") || !helper_thread_beside(path.folder, path.text))
        return;
    uint64_t count = past_path(call)[is_call_of(call, "statx") ? 2 : 0] + LINKS;
    uint32_t first = guest_number(count, sizeof first);
    count += !first || S_ISDIR(first) ? sizeof first : 0;
    guest_put(count, guest_number(count, sizeof first) - 1, sizeof first);
}

void repair_proc_files(void)
{
    intercept("open openat", NULL, after_open);
    intercept("read readv pread64", before_read, NULL);
    intercept("getdents getdents64", before_listing, after_listing);
    intercept("stat stat64 lstat lstat64 newfstatat fstatat64 statx", NULL, after_stat);
}
