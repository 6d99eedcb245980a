/* Starts a QEMU as the first process of new namespaces, on a root that is built from a list of
 * steps. Until the exec the child shares our memory, so no Python code can run there. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "capture/rings/drain.h"

enum { CHILD_STACK_BYTES = 1 << 16, STEP_WORDS = 4, PAGE_BYTES = 4096 };
enum { SYS_MOUNT_SETATTR = 442, SYS_CLOSE_RANGE = 436 }; /* on every architecture */

struct isolated_run {
    int32_t files[ISOLATED_LAST_PID];
    uint32_t is_recorded; /* The drain then moves to the run's arena. */
    /* The rest is the result. */
    int32_t pid, error;
    int32_t step;         /* that failed, or -1 */
    int32_t root, mounts; /* of a recorded run: descriptors that keep its files within reach */
    uint64_t arena, schedule;
};

struct start {
    struct isolated_run *run;
    struct drain *drain;
    char **arguments, **environment, **steps;
    const int *spaces;
    int space_count;
    const char *folder;
    char *stack;
    int last_pid;
};

static int bind_read_only(const char *source, const char *place)
{
    enum { RECURSIVE = 0x8000 };
    uint64_t attributes[4] = {MS_RDONLY};
    return mount(source, place, NULL, MS_BIND | MS_REC, NULL) ||
           syscall(SYS_MOUNT_SETATTR, AT_FDCWD, place, RECURSIVE, attributes, sizeof attributes);
}

/* See Step in layout.py. */
static int take_step(const char *verb, const char *place, const char *source, const char *options)
{
    if (!strcmp(verb, "enter"))
        return chdir(place);
    if (!strcmp(verb, "folder"))
        return mkdir(place, 0) || chmod(place, strtol(options, NULL, 8));
    if (!strcmp(verb, "link"))
        return symlink(source, place);
    if (!strcmp(verb, "file"))
        return mknod(place, S_IFREG, 0) || bind_read_only(source, place);
    if (!strcmp(verb, "bind"))
        return bind_read_only(source, place);
    return mount(verb, place, verb, MS_NOSUID, options);
}

static bool build_root(struct start *it)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
        return false;
    for (char **step = it->steps; *step; step += STEP_WORDS)
        if (take_step(step[0], step[1], step[2], step[3])) {
            it->run->step = (step - it->steps) / STEP_WORDS;
            return false;
        }
    return !syscall(SYS_pivot_root, ".", ".") && !umount2(".", MNT_DETACH) && !chdir(it->folder);
}

static bool raise_loopback(void)
{
    int any = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    return !ioctl(any, SIOCSIFFLAGS, &request) && !close(any);
}

/* Most of an arena is never touched, and then takes no memory. */
static void copy_written(void *to, const void *from, size_t size)
{
    static const char ZEROS[PAGE_BYTES];
    for (size_t at = 0; at < size; at += PAGE_BYTES)
        if (memcmp((const char *)from + at, ZEROS, MIN(size - at, PAGE_BYTES)))
            memcpy((char *)to + at, (const char *)from + at, MIN(size - at, PAGE_BYTES));
}

static void copy_tables(struct arena *to, const struct arena *from)
{
    to->magic = from->magic;
    to->detached = true;
    for (int i = 0; i < ARENA_GUESTS && from->guests[i].word_size; i++)
        copy_written(&to->guests[i], &from->guests[i], sizeof *to->guests);
    for (int i = 0; i < STANDBY_LAUNCHES; i++)
        if (from->mailbox.standby[i].ticket)
            copy_written(&to->mailbox.standby[i], &from->mailbox.standby[i], sizeof(struct launch));
    const struct plan *plan = &from->schedule.plan;
    copy_written(&to->schedule.plan, plan,
                 (const char *)&plan->fixed.rows[plan->fixed.count] - (const char *)plan);
}

/* A segment belongs to one IPC namespace, so the run gets a copy of the drain's, with the id 0. */
static bool make_arena(struct start *it)
{
    int id = shmget(IPC_PRIVATE, it->drain->size, 0600 | SHM_NORESERVE);
    struct arena *own = shmat(id, NULL, 0), *drains = it->drain->arena;
    if (own == (void *)-1)
        return false;
    it->run->arena = (uintptr_t)own;
    it->run->schedule = (uintptr_t)&own->schedule;
    if (it->run->is_recorded) {
        copy_written(own, drains, sizeof *own);
        if (shmat(id, drains, SHM_REMAP) != drains)
            return false;
    } else {
        copy_tables(own, drains);
    }
    return !shmctl(id, IPC_RMID, NULL);
}

static bool hold_root(struct isolated_run *run)
{
    return (run->root = open("/", O_PATH | O_CLOEXEC)) >= 0 &&
           (run->mounts = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)) >= 0;
}

static bool take_files(const struct start *it)
{
    int copies[ISOLATED_FILES];
    for (int i = 0; i < ISOLATED_FILES; i++) {
        int file = i < ISOLATED_LAST_PID ? it->run->files[i] : it->last_pid;
        copies[i] = fcntl(file < 0 ? it->run->files[0] : file, F_DUPFD, ISOLATED_FILES);
    }
    for (int i = 0; i < ISOLATED_FILES; i++)
        if (dup2(copies[i], i) < 0)
            return false;
    return !syscall(SYS_CLOSE_RANGE, ISOLATED_FILES, ~0u, 0);
}

/* Init needs both to give a second run the pids of the first. It can do without. */
static void allow_choosing_pids(struct start *it)
{
    enum { CHECKPOINT_RESTORE = 40 };
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    it->last_pid = open("/proc/sys/kernel/ns_last_pid", O_WRONLY | O_CLOEXEC);
    if (geteuid() && !syscall(SYS_capget, &header, sets)) {
        sets[1].inheritable |= CAP_TO_MASK(CHECKPOINT_RESTORE);
        syscall(SYS_capset, &header, sets);
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CHECKPOINT_RESTORE, 0, 0);
    }
}

static void reset_signals(void)
{
    for (int number = 1; number <= 64; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &(sigset_t){0}, NULL);
}

static int be_first_process(void *data)
{
    struct start *it = data;
    struct rlimit core;
    getrlimit(RLIMIT_CORE, &core);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, core.rlim_max});
    personality(ADDR_NO_RANDOMIZE);
    allow_choosing_pids(it);
    /* Without that capability even root can't undo a mount. */
    if (build_root(it) && make_arena(it) &&
        (!it->run->is_recorded || hold_root(it->run)) && !unshare(CLONE_FILES) &&
        raise_loopback() && take_files(it) && setsid() > 0 &&
        !prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) && !prctl(PR_SET_PDEATHSIG, SIGKILL)) {
        reset_signals();
        execve(it->arguments[0], it->arguments, it->environment);
    }
    it->run->error = errno;
    return 127;
}

enum { SHARED = CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD };

/* Only a process with one thread can enter a user namespace. */
static int enter_spaces(void *data)
{
    enum { OWN = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS };
    struct start *it = data;
    int entered = 0;
    while (entered < it->space_count && !setns(it->spaces[entered], 0))
        entered++;
    if (entered < it->space_count ||
        (it->run->pid = clone(be_first_process, it->stack, SHARED | OWN | CLONE_PARENT, it)) < 0)
        it->run->error = errno;
    return 0;
}

/* The run ends with the calling thread. Call isolated_close afterwards, even after an error. */
API void isolated_start(struct isolated_run *run, struct drain *drain, char **arguments,
                        char **environment, char **steps, const int *spaces, int space_count,
                        const char *folder)
{
    char stacks[2][CHILD_STACK_BYTES] __attribute__((aligned(16)));
    struct start it = {run,    drain,       arguments, environment, steps,
                       spaces, space_count, folder,    stacks[1],   -1};
    run->step = run->root = run->mounts = -1;
    sigset_t all, mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    pid_t helper = clone(enter_spaces, stacks + 2, SHARED, &it);
    if (helper < 0)
        run->error = errno;
    else
        waitpid(helper, NULL, 0);
    if (run->error && run->pid > 0)
        waitpid(run->pid, NULL, 0);
    close(it.last_pid);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

API void isolated_close(struct isolated_run *run)
{
    if (run->arena)
        shmdt((void *)run->arena);
    close(run->root);
    close(run->mounts);
}
