/* Linux lets nobody write to a running program's file, but to the kernel that is QEMU's. */
#include <dirent.h>

#include "repairs.h"
#include "user/exec/exec.h"

/* Any other file that shares this flag only costs a search. */
static _Atomic uint8_t *may_run(const struct stat *file)
{
    return &arena->may_run[(file->st_ino * 0x9e3779b97f4a7c15ull >> 32) % PROGRAM_FLAGS];
}

void mark_as_program(int file)
{
    struct stat status;
    if (fstat(file, &status) == 0)
        *may_run(&status) = true;
}

static bool is_running(const struct stat *file)
{
    DIR *all = opendir("/proc");
    bool is_found = false;
    for (const struct dirent *each; all && !is_found && (each = readdir(all));) {
        if (!number_after("", each->d_name, 0))
            continue;
        char path[PATH_MAX];
        struct stat status;
        int process = openat(dirfd(all), each->d_name, O_PATH | O_CLOEXEC);
        is_found = find_program(process, path) && stat(path, &status) == 0 &&
                   status.st_dev == file->st_dev && status.st_ino == file->st_ino;
        close(process);
    }
    if (all)
        closedir(all);
    return is_found;
}

/* Any other error comes first. */
static void before_writing_to(struct call *call)
{
    uint64_t flags = strstr(call->name, "open") ? *past_path(call) : O_WRONLY;
    bool writes = flags & (O_ACCMODE | O_TRUNC) && !(flags & O_PATH) && ~flags & (O_CREAT | O_EXCL);
    struct path path;
    struct stat file;
    if (writes && read_path(call, &path) && fstatat(path.folder, path.text, &file, 0) == 0 &&
        file.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH) && *may_run(&file) &&
        faccessat(path.folder, path.text, W_OK, AT_EACCESS) == 0 && is_running(&file))
        skip_call(call, -ETXTBSY);
}

void repair_busy_files(void)
{
    mark_as_program(own_file);
    intercept("open openat creat truncate truncate64", before_writing_to, NULL);
}
