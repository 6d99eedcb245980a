/* Gives a path the meaning that it has for the guest. /proc/PID/exe would lead to QEMU. QEMU lets
 * the host follow a sysroot's links, so absolute ones lead out of it, and some of its calls don't
 * look there at all. */
#include "repairs.h"
#include "user/exec/exec.h"

enum { MOST_LINKS = 40 };

static const char *sysroot;

/* ---- A call's path ---- */

static bool takes_folder(const struct call *call)
{
    static const char *const NAMES[] = {"openat", "newfstatat", "statx", "fstatat64", "readlinkat",
                                        "faccessat", "faccessat2", "utimensat", NULL};
    const char *const *name = NAMES;
    while (*name && !is_call_of(call, *name))
        name++;
    return *name;
}

uint64_t *past_path(struct call *call)
{
    return call->arguments + 1 + takes_folder(call);
}

static uint64_t *at_flags(struct call *call)
{
    return past_path(call) + !is_call_of(call, "statx");
}

static bool follows_last_link(struct call *call)
{
    if (strstr(call->name, "open"))
        return !(*past_path(call) & guest->abi.no_follow);
    if (strstr(call->name, "lstat") || strstr(call->name, "readlink"))
        return false;
    return !takes_folder(call) || is_call_of(call, "faccessat") ||
           !(*at_flags(call) & AT_SYMLINK_NOFOLLOW);
}

bool read_path(struct call *call, struct path *path)
{
    ssize_t length = guest_string(past_path(call)[-1], path->text, PATH_MAX);
    path->folder = takes_folder(call) ? (int)call->arguments[0] : AT_FDCWD;
    return length > 0 && length < PATH_MAX;
}

/* ---- The sysroot ---- */

/* Follows links as if the sysroot were the root. What it lacks is the host's: the path itself, or
 * the target of an absolute link on the way. */
static const char *in_sysroot(const char *path, bool follows, char found[PATH_MAX])
{
    char ahead[PATH_MAX], target[PATH_MAX];
    if (!sysroot || *path != '/' || strlen(sysroot) + strlen(path) >= PATH_MAX)
        return path;
    char *root = stpcpy(found, sysroot), *end = root, *rest = strcpy(ahead, path);
    size_t past_link = SIZE_MAX; /* how much of the rest follows an absolute link's target */
    for (int links = 0; *(rest += strspn(rest, "/"));) {
        size_t size = strcspn(rest, "/");
        if (end + strlen(rest) + 2 >= found + PATH_MAX)
            return path;
        char *name = end + 1, *parent = end;
        *end = '/';
        *(end = mempcpy(name, rest, size)) = 0;
        rest += size;
        ssize_t length = readlink(found, target, PATH_MAX);
        if (length < 0 && errno != EINVAL) {
            strcpy(end, rest);
            return strlen(rest) >= past_link ? root : path;
        }
        past_link = strlen(rest) >= past_link ? past_link : SIZE_MAX;
        if (strcmp(name, ".") == 0) {
            end = parent;
        } else if (strcmp(name, "..") == 0 && parent > root) {
            end = memrchr(root, '/', parent - root);
        } else if (strcmp(name, "..") == 0) { /* A toolchain's links lead to its neighbours. */
            strcpy(end, rest);
            if (access(found, F_OK) == 0)
                return found;
            end = root;
        } else if (length > 0 && (follows || *rest)) {
            if (++links > MOST_LINKS || length + strlen(rest) >= PATH_MAX)
                return path;
            past_link = *target == '/' ? smaller(past_link, strlen(rest)) : past_link;
            end = *target == '/' ? root : parent;
            strcpy(target + length, rest);
            rest = strcpy(ahead, target);
        }
    }
    strcpy(end, rest[-1] == '/' ? "/" : "");
    return found;
}

static THREAD_LOCAL bool keeps_last_link;
static THREAD_LOCAL char *for_qemu;

static const char *find_for_qemu(const char *path)
{
    char buffer[PATH_MAX];
    free(for_qemu);
    return for_qemu = strdup(in_sysroot(path, !keeps_last_link, buffer));
}

static void before_look_up(struct call *call)
{
    keeps_last_link = !follows_last_link(call);
}

static void after_look_up(UNUSED struct call *call)
{
    free(for_qemu);
    for_qemu = NULL;
    keeps_last_link = false;
}

/* ---- Programs ---- */

/* Of /proc/PID/exe, if QEMU would not know it for the guest's own. */
static const char *others_program(int folder, const char *path, char found[PATH_MAX])
{
    if (strcmp(basename(path), "exe") != 0 || as_own_file(path))
        return NULL;
    int process = open_process(folder, path);
    bool is_found = process >= 0 && find_program(process, found);
    close(process);
    return is_found ? found : NULL;
}

const char *as_guest_means(int folder, const char *path, bool follows, char buffer[PATH_MAX])
{
    const char *program =
        follows ? as_own_file(path) ?: others_program(folder, path, buffer) : NULL;
    return program ?: in_sysroot(path, follows, buffer);
}

static void before_readlink(struct call *call)
{
    struct path path;
    char program[PATH_MAX];
    uint64_t *given = past_path(call);
    if ((int)given[1] > 0 && read_path(call, &path) &&
        others_program(path.folder, path.text, program)) {
        size_t size = smaller(strlen(program), (int)given[1]);
        skip_call(call, guest_write(given[0], program, size) == size ? (int64_t)size : -EFAULT);
    }
}

void reopen(int descriptor, int file)
{
    dup3(file, descriptor, fcntl(descriptor, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    close(file);
}

static void after_open(struct call *call)
{
    struct path path;
    char program[PATH_MAX];
    if (call->result < 0 || !read_path(call, &path) ||
        !others_program(path.folder, path.text, program) || !follows_last_link(call))
        return;
    int file = open(program, fcntl(call->result, F_GETFL) | O_CLOEXEC);
    if (file >= 0) {
        reopen(call->result, file);
    } else {
        int error = errno;
        close(call->result);
        call->result = -error;
    }
}

/* ---- Calls that describe a file ---- */

static THREAD_LOCAL int examined = -1;

/* We have QEMU look at a descriptor instead, with the path's end for an empty one. */
static void before_stat(struct call *call)
{
    struct path path;
    char buffer[PATH_MAX];
    if (!read_path(call, &path))
        return;
    bool follows = follows_last_link(call);
    const char *meant = as_guest_means(path.folder, path.text, follows, buffer);
    if (meant == path.text ||
        (examined = open(meant, O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW))) < 0)
        return;
    call->arguments[0] = examined;
    if (takes_folder(call)) {
        call->arguments[1] += strlen(path.text);
        *at_flags(call) |= AT_EMPTY_PATH;
    } else {
        call->number = syscall_number(is_call_of(call, "stat") ? "fstat" : "fstat64");
    }
}

static void after_stat(UNUSED struct call *call)
{
    if (examined >= 0)
        close(examined);
    examined = -1;
}

static void before_access(struct call *call)
{
    struct path path;
    char buffer[PATH_MAX];
    if (!read_path(call, &path))
        return;
    const char *meant = as_guest_means(path.folder, path.text, follows_last_link(call), buffer);
    int flags = is_call_of(call, "faccessat2") ? *at_flags(call) : 0;
    if (meant != path.text)
        skip_call(call, faccessat(AT_FDCWD, meant, *past_path(call), flags) ? -errno : 0);
}

bool repair_paths(void)
{
    intercept("readlink readlinkat", before_readlink, NULL);
    intercept("open openat", NULL, after_open);
    intercept("stat stat64 newfstatat fstatat64 statx", before_stat, after_stat);
    if (!(sysroot = qemu_argument("-L")))
        return true;
    sysroot = strdup(sysroot);
    intercept("faccessat faccessat2", before_access, NULL);
    intercept("open openat access stat stat64 lstat lstat64 newfstatat fstatat64 statx readlink "
              "readlinkat utimensat", before_look_up, after_look_up);
    return redirect_paths(find_for_qemu);
}
