/* Gives the guest what an exec would have, in a QEMU that has just started.
 *
 * QEMU and its libraries act on their environment, and QEMU reorders and prunes it for the guest.
 * So the guest's Nth entry travels as `_N=ENTRY`, which means nothing to them. Ours are:
 *
 *   EMUTRACE_EXECFN, EMUTRACE_EXE, EMUTRACE_COMM   the program's three names
 *   EMUTRACE_HELD       a path that leads to it while the controller lives
 *   EMUTRACE_HANDOVER   ",name=number" for descriptors and the like, after a guest's exec */
#include "exec.h"

static const char *handover;
static sigset_t ignored;

static char **entries; /* the guest's environment */
static size_t entry_count;

static const char *variable(const char *name)
{
    return getenv(name) ?: "";
}

const char *guest_variable(const char *start)
{
    for (size_t i = 0; i < entry_count; i++)
        if (strncmp(entries[i], start, strlen(start)) == 0)
            return entries[i] + strlen(start);
    return "";
}

long handed_over(const char *name)
{
    return number_after(name, handover, -1);
}

static void unwrap_environment(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    entries = calloc(count, sizeof *entries);
    for (char **each = environ; *each; each++) {
        size_t digits = **each == '_' ? strspn(*each + 1, "0123456789") : 0;
        size_t index = digits ? (size_t)number_after("_", *each, 0) : count;
        if (index < count && (*each)[1 + digits] == '=')
            entries[index] = *each + digits + 2;
    }
    while (entries[entry_count])
        entry_count++;
    give_environment(entries);
}

/* The last QEMU changed these for the sake of its exec. */
static void restore_mask_and_limit(void)
{
    struct rlimit stack;
    if (handed_over(",stack=") >= 0 && getrlimit(RLIMIT_STACK, &stack) == 0)
        setrlimit(RLIMIT_STACK, &(struct rlimit){handed_over(",stack="), stack.rlim_max});
    uint64_t mask = handed_over(",mask=");
    if (*handover)
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

bool take_over(void)
{
    handover = strdup(variable("EMUTRACE_HANDOVER"));
    const char *given = getenv("EMUTRACE_EXECFN");
    if (!given)
        return false;
    leave_passage();
    prctl(PR_SET_NAME, variable("EMUTRACE_COMM"));
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&ignored, number);
    }
    restore_mask_and_limit();
    unwrap_environment();
    return load_from(handed_over(",program="), given, variable("EMUTRACE_EXE"),
                     variable("EMUTRACE_HELD"));
}

void note_arrival(void)
{
    struct exec_note note = {{.process_image = process_image}, handed_over(",ticket="), 0};
    if (handed_over(",ticket=") > 0)
        write_note(REC_EXEC, EXEC_ARRIVED, &note.note, sizeof note);
}

/* The host's address of the end of the string that a word of the first stack points to. */
static uintptr_t end_of_string(uint64_t stack, size_t index)
{
    return (uintptr_t)strchr(host_address(guest_word(stack, index)), 0) + 1;
}

/* Makes the guest's own strings the process's cmdline and environ, for `ps` and for itself. Linux
 * wants the other bounds too, but acts only on those of the heap. repairs/processes.c reads those
 * of the code. */
static void show_guests_strings(void)
{
    uint64_t stack = guest_sp(), count, first;
    if (!read_guest_word(stack, 0, &count) || !read_guest_word(stack, 1, &first))
        return;
    uintptr_t code = program_mapping() ?: (uintptr_t)take_over, heap = (uintptr_t)sbrk(0);
    uintptr_t middle = end_of_string(stack, count);
    struct prctl_mm_map map = {
        .start_code = code, .end_code = code + 1, .start_data = heap, .end_data = heap,
        .start_brk = heap, .brk = heap, .start_stack = stack,
        .arg_start = (uintptr_t)host_address(first), .arg_end = middle, .env_start = middle,
        .env_end = entry_count ? end_of_string(stack, count + 1 + entry_count) : middle,
        .exe_fd = -1};
    prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof map, 0);
}

void finish_handover(void)
{
    if (self.registers)
        show_guests_strings();
    watch_own_file(); /* It writes over QEMU's strings, which others could read until now. */
    /* QEMU catches these though the guest ignores them, so the next exec would reset them. */
    for (int number = 1; number <= SIGSYS; number++)
        if (sigismember(&ignored, number) && number != SIGSEGV && number != SIGBUS)
            signal(number, SIG_IGN);
}
