/* The syscalls by which a guest may change code, or a file that names code. */
#include <fnmatch.h>

#include "code_origins.h"

bool find_target(enum file_role role, const uint64_t arguments[6], struct target *target)
{
    bool has_folder = role == FILES_OPENAT || role == FILES_OPENAT2;
    uint64_t flags = role == FILES_CREAT || role == FILES_TRUNCATE ? O_WRONLY
                     : role == FILES_OPENAT2                       ? guest_word(arguments[2], 0)
                                                                   : arguments[has_folder + 1];
    if (role > FILES_TRUNCATE || (flags & O_ACCMODE) == O_RDONLY)
        return false;
    target->folder = has_folder ? (int)arguments[0] : AT_FDCWD;
    ssize_t length = guest_string(arguments[has_folder], target->path, PATH_MAX);
    return length > 0 && length < PATH_MAX;
}

static bool is_called(const struct target *target, const char *pattern)
{
    return fnmatch(pattern, basename(target->path), 0) == 0;
}

void before_file_syscall(enum file_role role, const uint64_t arguments[6])
{
    struct target target;
    if (find_target(role, arguments, &target)) {
        before_writing(target.folder, target.path);
        if (is_called(&target, "perf-*.map"))
            flush_jit_map();
    } else if (role == FILES_FTRUNCATE) {
        before_writing(arguments[0], "");
        flush_jit_map_if(arguments[0]);
    } else if (role == FILES_MPROTECT && arguments[2] & PROT_WRITE) {
        drop_plawhole_pages(arguments[0], arguments[1]);
    } else if (role == FILES_MUNMAP) { /* Afterwards, another thread may have mapped there. */
        note_munmap(arguments[0], arguments[1]);
    }
}

void after_file_syscall(enum file_role role, const uint64_t arguments[6], uint64_t result)
{
    struct target target;
    if (find_target(role, arguments, &target)) {
        if (is_called(&target, "perf-*.map"))
            flush_jit_map();
        else if (role != FILES_TRUNCATE && is_called(&target, "jit-*.dump"))
            note_jitdump(result);
    } else if (role == FILES_FTRUNCATE) {
        flush_jit_map_if(arguments[0]);
    } else if (role == FILES_RENAME) {
        check_jit_map();
    } else if (role == FILES_MREMAP) {
        note_mremap(arguments, result);
    }
}
