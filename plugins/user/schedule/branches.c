/* Every seed of a program starts alike. The runs branch at the first syscall that may leave a trace
 * or tell one seed from another, so init can fork each of them there (init.c). */
#include "scheduler.h"

enum { LONGEST_START = 1 << 20, WATCHED_FILES = 16 };
enum { MAY_PRECEDE = 1, LEAVES_NO_TRACE = 2 };

bool has_branched;

static uint8_t traits[GUEST_SYSCALLS];

/* Copies of a process would share their places in a file. */
static bool has_open_files(void)
{
    for (int file = STDERR_FILENO + 1; file < WATCHED_FILES; file++)
        if (fcntl(file, F_GETFD) >= 0)
            return true;
    return false;
}

void branch(void)
{
    if (has_branched)
        return;
    count_instructions();
    schedule->has_left_trace |= has_open_files();
    serve_as_init();
    has_branched = true;
    choose_strategy();
    *runner = (struct scheduled){.pid = getpid(), .tid = getpid(), .priority = fresh_priority(),
                                 .instructions = runner->instructions};
    begin_slice(schedule->plan.time_limit ?: NEVER);
}

void branch_if_late(void)
{
    if (runner->instructions > LONGEST_START || schedule->now >= (schedule->plan.time_limit ?: NEVER))
        branch();
}

static bool opens_to_read(const struct call *call)
{
    return !(call->arguments[call->number == syscall_number("open") ? 1 : 2] &
             (O_ACCMODE | O_CREAT | O_TRUNC));
}

static bool opens_plain_file(const struct call *call)
{
    char path[sizeof "/proc"] = "";
    guest_read(call->arguments[call->number == syscall_number("open") ? 0 : 1], path, strlen("/proc"));
    return *path == '/' && strcmp(path, "/proc") && strcmp(path, "/dev/") && strcmp(path, "/sys/");
}

static unsigned traits_of(const struct call *call)
{
    const struct syscall_rule *rule = rule_for(call->number);
    unsigned listed = (uint64_t)call->number < GUEST_SYSCALLS ? traits[call->number] : 0;
    if (rule->file_role == FILES_OPEN || rule->file_role == FILES_OPENAT)
        return !opens_to_read(call)                      ? 0
               : !has_branched && opens_plain_file(call) ? MAY_PRECEDE | LEAVES_NO_TRACE
                                                         : LEAVES_NO_TRACE;
    bool is_mapping = rule->role == ROLE_MMAP || rule->role == ROLE_MMAP_PAGES;
    bool is_of_stdio = listed & MAY_PRECEDE && rule->waits & (WAIT_READS | WAIT_CLOSES) &&
                       call->arguments[0] <= STDERR_FILENO;
    if (is_of_stdio || rule->role == ROLE_MMAP_INDIRECT || (is_mapping && call->arguments[3] & MAP_SHARED))
        return LEAVES_NO_TRACE;
    return listed;
}

static void before_any_call(struct call *call)
{
    unsigned found = traits_of(call);
    if (!(found & MAY_PRECEDE))
        branch();
    if (!(found & LEAVES_NO_TRACE))
        schedule->has_left_trace = true;
}

static void after_asking_id(struct call *call)
{
    if (!has_branched && schedule->plan.is_isolated)
        call->result = PROGRAM_PID;
}

void watch_for_branch(void)
{
    has_branched = schedule->started;
    mark_syscalls(traits, MAY_PRECEDE | LEAVES_NO_TRACE,
                  "brk mmap mmap2 munmap mprotect read pread64 close fstat fstat64 newfstatat "
                  "fstatat64 statx access faccessat uname arch_prctl set_thread_area set_tls "
                  "set_tid_address set_robust_list rseq prlimit64 ugetrlimit getrlimit");
    mark_syscalls(traits, LEAVES_NO_TRACE,
                  "write writev readv lseek _llseek mremap madvise futex futex_time64 clone clone3 "
                  "fork wait4 waitid exit exit_group kill tgkill getpid gettid getppid getuid "
                  "geteuid getgid getegid rt_sigaction rt_sigprocmask rt_sigreturn sigreturn "
                  "rt_sigsuspend sigaltstack pause alarm setitimer nanosleep clock_nanosleep "
                  "clock_nanosleep_time64 clock_gettime clock_gettime64 gettimeofday time "
                  "sched_yield sched_getaffinity getrandom readlink readlinkat getcwd getdents64 "
                  "sysinfo pipe pipe2 eventfd2 poll ppoll pselect6 select epoll_create1 epoll_ctl "
                  "epoll_wait epoll_pwait dup dup2 dup3");
    intercept(NULL, before_any_call, NULL);
    intercept("set_tid_address", NULL, after_asking_id);
}
