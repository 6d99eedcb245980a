/* Tells the controller where QEMU fell short of Linux and no repair helped, so that a failure is
 * not blamed on the program. emutrace/user/shortfalls.py decides what is worth saying. */
#include "repairs.h"

enum { MOST_REFUSALS = 16, INSTRUCTION_BYTES = 16, FIRST_REAL_TIME = 32, LAST_SIGNAL = 64 };
#define HOST_ADDRESS_END (1ull << 47)

static void tell(enum shortfall_kind kind, const void *payload, size_t size)
{
    write_text_note(REC_SHORTFALL, kind, process_image, payload, size);
}

void tell_of_missing_repair(const char *subject)
{
    tell(SHORTFALL_REPAIR, subject, strlen(subject));
}

void tell_of_missing_feature(const char *need)
{
    tell(SHORTFALL_FEATURE, need, strlen(need));
}

/* A loop may make millions. */
static void tell_of_refusal(const struct call *call)
{
    static struct {
        unsigned count;
        struct syscall_entry last;
    } told[GUEST_SYSCALLS];
    struct syscall_entry entry = {.number = call->number};
    memcpy(entry.arguments, call->arguments, sizeof entry.arguments);
    size_t at = (uint64_t)call->number % GUEST_SYSCALLS;
    if (told[at].count >= MOST_REFUSALS || memcmp(&told[at].last, &entry, sizeof entry) == 0)
        return;
    told[at].count++;
    told[at].last = entry;
    tell(call->result == -ENOSYS ? SHORTFALL_MISSING : SHORTFALL_REFUSED, &entry, sizeof entry);
}

static void after_any_syscall(struct call *call)
{
    if (call->is_refused && (call->result == -ENOSYS || call->result == -EINVAL ||
                             call->result == -ENOTTY || call->result == -ENOPROTOOPT ||
                             call->result == -EOPNOTSUPP || call->result == -EPROTONOSUPPORT))
        tell_of_refusal(call);
}

/* QEMU keeps some of the host's real-time signals, so it has none for the guest's highest. */
static void after_kill(struct call *call)
{
    uint64_t signal = call->arguments[strstr(call->name, "tg") ? 2 : 1];
    if (call->result == -EINVAL && signal > FIRST_REAL_TIME && signal <= LAST_SIGNAL)
        tell(SHORTFALL_SIGNAL, &signal, sizeof signal);
}

/* The guest shares the host's addresses, and a processor of its own kind may have more. */
static void after_mmap(struct call *call)
{
    uint64_t end = call->result == -ENOMEM ? range_asked_for(call).end : 0;
    if (end > HOST_ADDRESS_END && range_asked_for(call).start)
        tell(SHORTFALL_ADDRESS, &end, sizeof end);
}

static void after_allocation(struct call *call)
{
    if (call->result == -ENOMEM && !call->is_skipped && shares_a_memory_limit())
        tell_of_missing_feature("room for itself within the limit on memory from outside the run");
}

/* QEMU notices a write to code only at the address from which it runs. */
static void after_shared_code(struct call *call)
{
    if (rule_for(call->number)->role != ROLE_MMAP_INDIRECT && call->arguments[3] & MAP_SHARED &&
        (call->arguments[2] & (PROT_EXEC | PROT_WRITE)) == PROT_EXEC)
        tell_of_missing_feature("a way to see code change through a second mapping");
}

static void after_timer_create(struct call *call)
{
    if (call->result == -EAGAIN)
        tell_of_missing_feature("room for more than 32 timers");
}

static void tell_of_own_crash(const char *where, const char *what)
{
    char text[NOTE_TEXT_BYTES];
    snprintf(text, sizeof text, "%s: %s", where ?: "", what ?: "");
    tell(SHORTFALL_CRASH, text, strlen(text));
}

/* On s390x, the program counter has moved past the instruction at fault. */
void explain_death(int signal, struct place fault, struct place end)
{
    bool has_faulted = end.sp == fault.sp && end.pc - fault.pc < INSTRUCTION_BYTES;
    char code[INSTRUCTION_BYTES];
    uint64_t stack_size, address;
    if ((signal == SIGSEGV || signal == SIGBUS) && is_delivering_signals() && has_faulted &&
        find_fault_address(signal, &address))
        write_text_note(REC_FAULT, 0, process_image, &address, sizeof address);
    if (may_dump_qemu(signal))
        tell(SHORTFALL_CORE, "", 0);
    if (!is_delivering_signals())
        tell_of_own_crash("signal", strsignal(signal));
    else if (signal == SIGILL && has_faulted)
        tell(SHORTFALL_INSTRUCTION, code, guest_read(fault.pc, code, sizeof code));
    else if (signal == SIGSEGV && has_faulted && (stack_size = size_of_outgrown_stack()))
        tell(SHORTFALL_STACK, &stack_size, sizeof stack_size);
}

bool watch_shortfalls(void)
{
    intercept(NULL, NULL, after_any_syscall);
    intercept("mmap", NULL, after_mmap);
    intercept(MAPPING_SYSCALLS, NULL, after_allocation);
    intercept("mmap mmap2", NULL, after_shared_code);
    intercept("timer_create", NULL, after_timer_create);
    intercept("kill tkill rt_sigqueueinfo tgkill rt_tgsigqueueinfo", NULL, after_kill);
    return watch_own_crashes(tell_of_own_crash);
}
