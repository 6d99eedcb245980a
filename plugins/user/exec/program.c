/* Finds the ELF file that an exec would run, as Linux does. */
#include <elf.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "exec.h"
#include "user/repairs/repairs.h"

/* Since 6.8, Linux opens the file before it reads the arguments. So an exec with a wild array tells
 * of all that is wrong with the file, down to a writer that has it open. */
static int error_of_exec(int folder, const char *path, int flags)
{
    host_exec(folder, path, (void *)1, NULL, flags);
    if (errno != EFAULT)
        return errno;
    struct stat status;
    if (fstatat(folder, path, &status, flags))
        return errno;
    if (!S_ISREG(status.st_mode))
        return S_ISLNK(status.st_mode) ? ELOOP : EACCES;
    return *path && faccessat(folder, path, X_OK, AT_EACCESS) && errno == EACCES ? EACCES : 0;
}

static int open_for_reading(int folder, const char *path)
{
    char link[LINK_BYTES];
    link_to_descriptor(folder, link);
    int file = openat(folder, *path ? path : link, O_RDONLY | O_CLOEXEC);
    return file < 0 && !*path && errno == ENOENT ? fcntl(folder, F_DUPFD_CLOEXEC, 0) : file;
}

/* For an older Linux: it gives no lease on such a file. Network volumes refuse leases anyway. */
static bool is_open_for_writing(int file)
{
    struct stat status;
    struct statfs volume;
    if (fstat(file, &status) || !status.st_nlink || fstatfs(file, &volume))
        return false;
    switch (volume.f_type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case TMPFS_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        fcntl(file, F_SETSIG, SIGURG); /* A writer that comes now would have us sent SIGIO. */
        if (fcntl(file, F_SETLEASE, F_RDLCK))
            return errno == EAGAIN;
        fcntl(file, F_SETLEASE, F_UNLCK);
    }
    return false;
}

/* QEMU's loader needs one for its libraries. */
static bool has_spare_descriptor(int any)
{
    int spare = fcntl(any, F_DUPFD_CLOEXEC, 0);
    return spare >= 0 && close(spare) == 0;
}

static bool gains_privileges(int file)
{
    struct stat status;
    struct statvfs volume;
    fstat(file, &status);
    bool gains = (status.st_mode & S_ISUID && status.st_uid != geteuid()) ||
                 (status.st_mode & S_ISGID && status.st_mode & S_IXGRP &&
                  status.st_gid != getegid()) ||
                 (geteuid() && fgetxattr(file, "security.capability", NULL, 0) > 0);
    return gains && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 &&
           !(fstatvfs(file, &volume) == 0 && volume.f_flag & ST_NOSUID);
}

static void inspect_elf(struct program *program, const uint8_t *header)
{
    const uint8_t *kind = header + offsetof(Elf32_Ehdr, e_machine);
    bool is_big = header[EI_DATA] == ELFDATA2MSB;
    program->elf_kind = kind[is_big] | kind[!is_big] << 8 | header[EI_CLASS] << 16 |
                        (uint32_t)header[EI_DATA] << 24;
    if (memcmp(header, ELFMAG, SELFMAG) != 0)
        program->obstacle = OBSTACLE_FORMAT;
    else if (gains_privileges(program->file))
        program->obstacle = OBSTACLE_PRIVILEGED;
}

/* Puts the interpreter first, and then the rest of the line as one word. */
static bool add_interpreter(struct program *program, char *line)
{
    static const char BLANKS[] = " \t";
    char *name = line + 2 + strspn(line + 2, BLANKS), *end = name + strcspn(name, "\n");
    if (name + strcspn(name, " \t\n") == line + SHEBANG_BYTES)
        return false; /* It may have been cut short. */
    if (end == line + SHEBANG_BYTES)
        end--;
    while (*end && end > name && strchr(BLANKS, end[-1]))
        end--;
    *end = 0;
    char *argument = name + strcspn(name, BLANKS);
    if (*argument) {
        *argument++ = 0;
        *--program->first_word = argument + strspn(argument, BLANKS);
    }
    *--program->first_word = name;
    return *name;
}

static void name_process(struct program *program, const char *path)
{
    const char *name = basename(*path ? path : program->real), *mark = strstr(name, " (deleted)");
    int length = mark && !*path ? mark - name : (int)strlen(name);
    snprintf(program->name, sizeof program->name, "%.*s", length, name);
}

int open_program(struct program *program, int folder, const char *given, int flags)
{
    bool is_by_descriptor = folder != AT_FDCWD && *given != '/';
    bool loses_name = is_by_descriptor && fcntl(folder, F_GETFD) == FD_CLOEXEC;
    if (is_by_descriptor)
        snprintf(program->given, GIVEN_BYTES, "/dev/fd/%d%s%s", folder, *given ? "/" : "", given);
    else
        snprintf(program->given, GIVEN_BYTES, "%s", given);
    program->first_word = program->words + 2 * MOST_SCRIPTS + 1;
    program->file = -1;

    const char *wanted = given;
    for (int depth = 0;; depth++) {
        char buffer[PATH_MAX], *line = program->lines[depth];
        const char *path = as_guest_means(folder, wanted, !(flags & AT_SYMLINK_NOFOLLOW), buffer);
        int error = error_of_exec(folder, path, flags);
        if (error)
            return error;
        program->file = open_for_reading(folder, path);
        if (program->file < 0 || !has_spare_descriptor(program->file) ||
            pread(program->file, line, SHEBANG_BYTES, 0) < 0) {
            program->obstacle = OBSTACLE_UNREADABLE;
            program->error = errno;
            return 0;
        }
        if (is_open_for_writing(program->file))
            return ETXTBSY;
        if (memcmp(line, "#!", 2) != 0) {
            if (!path_of_descriptor(program->file, program->real) && !realpath(path, program->real))
                *program->real = 0;
            mark_as_program(program->file);
            name_process(program, given);
            inspect_elf(program, (uint8_t *)line);
            return 0;
        }
        close(program->file);
        program->file = -1;
        if (depth == MOST_SCRIPTS)
            return ELOOP;
        if (!depth)
            *--program->first_word = program->given;
        if (!add_interpreter(program, line)) {
            program->obstacle = OBSTACLE_FORMAT;
            return 0;
        }
        if (loses_name)
            return ENOENT; /* The interpreter could not open the script. */
        wanted = *program->first_word;
        folder = AT_FDCWD;
        flags = 0;
    }
}
