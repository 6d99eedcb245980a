/* A crash leaves what it would natively: one core at most, of the guest, by the kernel's name for
 * it. Left alone, QEMU prints a message and writes a file by a name of its own, and the kernel may
 * then dump QEMU too, with our rings. */
#include <sys/wait.h>

#include "repairs.h"

static bool has_guests_core;

/* Of core(5)'s specifiers, those that need no signal number or path. */
static void expand(FILE *name, char letter)
{
    char text[HOST_NAME_MAX + 1] = "";
    if (letter == 'p' || letter == 'P')
        fprintf(name, "%d", getpid());
    else if (letter == 'i' || letter == 'I')
        fprintf(name, "%ld", syscall(SYS_gettid));
    else if (letter == 'u' || letter == 'g')
        fprintf(name, "%u", letter == 'u' ? getuid() : getgid());
    else if (letter == 't')
        fprintf(name, "%ld", (long)time(NULL));
    else if (letter == 'h')
        gethostname(text, sizeof text);
    else if (strchr("eEf", letter))
        prctl(PR_GET_NAME, text);
    else if (letter == '%')
        *text = letter;
    fputs(text, name);
}

static int create_core(void)
{
    char pattern[256] = "core", uses_pid[8] = "0", path[PATH_MAX] = "";
    read_line("/proc/sys/kernel/core_pattern", pattern, sizeof pattern);
    read_line("/proc/sys/kernel/core_uses_pid", uses_pid, sizeof uses_pid);
    /* A collector gets its cores from the kernel alone. */
    if (*pattern == '|' || *pattern == '@' || prctl(PR_GET_DUMPABLE) != 1) {
        errno = EPERM;
        return -1;
    }
    FILE *name = fmemopen(path, sizeof path - 1, "w");
    for (const char *at = pattern; *at; at++)
        if (*at != '%')
            fputc(*at, name);
        else if (at[1])
            expand(name, *++at);
    if (*uses_pid != '0' && !strstr(pattern, "%p"))
        fprintf(name, ".%d", getpid());
    fclose(name);
    unlink(path);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
    has_guests_core = file >= 0;
    return file;
}

bool may_dump_qemu(int signal)
{
    static const uint8_t DUMPING[] = {SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                                      SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
    return memchr(DUMPING, signal, sizeof DUMPING) && !has_guests_core &&
           guests_limit(RLIMIT_CORE) && prctl(PR_GET_DUMPABLE) == 1;
}

/* Since the kernel then dumps nothing, the parent learns of the core from the arena. */
static _Atomic uint32_t *core_of(pid_t pid)
{
    return &arena->cores[pid % CORES];
}

void dump_no_second_core(void)
{
    if (has_guests_core) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        *core_of(getpid()) = getpid();
    }
}

static bool has_left_core(uint32_t pid, bool is_reaped)
{
    return is_reaped ? atomic_compare_exchange_strong(core_of(pid), &pid, 0) : *core_of(pid) == pid;
}

static void after_wait(struct call *call)
{
    uint64_t status = call->arguments[1];
    if (call->result > 0 && has_left_core(call->result, true) &&
        WIFSIGNALED(guest_number(status, sizeof(int))))
        guest_put(status, guest_number(status, sizeof(int)) | WCOREFLAG, sizeof(int));
}

static void after_waitid(struct call *call)
{
    uint64_t code = call->arguments[2] + offsetof(siginfo_t, si_code);
    if (call->result == 0 && guest_number(code, sizeof(int)) == CLD_KILLED &&
        has_left_core(guest_number(code + guest->word_size, sizeof(pid_t)),
                      !(call->arguments[3] & WNOWAIT)))
        guest_put(code, CLD_DUMPED, sizeof(int));
}

bool repair_cores(void)
{
    intercept("wait4 waitpid", NULL, after_wait);
    intercept("waitid", NULL, after_waitid);
    return redirect_cores(create_core);
}
