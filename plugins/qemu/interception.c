/* QEMU's own syscall callbacks can only watch. So a callback on the syscall instruction marks the
 * moment, and we edit the registers before QEMU reads them. The guest gets its registers back, and
 * the recording shows its own call, with the result that it saw. */
#include "private.h"

enum { EVERY_SYSCALL = -2, IMMEDIATE_SEARCH_BYTES = 4096 };

/* Lists in the order of their making: one for each number, give or take Arm's high ones. */
static struct interception {
    int64_t number;
    const char *name;
    interceptor *before, *after;
    struct interception *next;
} *by_number[GUEST_SYSCALLS], *for_all;

enum phase {
    IDLE,
    AT_INSTRUCTION,
    PREPARED,   /* the registers hold the call that QEMU is to make */
    UNREPORTED, /* QEMU makes it, but will not tell */
    ENTERED,
    REWOUND,    /* to the instruction, after an extra call */
    OVERRIDDEN, /* QEMU is about to store a result that is not the guest's */
};

static THREAD_LOCAL struct {
    enum phase phase;
    uint32_t immediate; /* the number, if the instruction holds it */
    uint64_t address, number_register;
    bool is_extra;
    struct call own, made;
} current;

static bool is_checked;

int64_t syscall_number(const char *name)
{
    char key[64];
    snprintf(key, sizeof key, ",%s=", name);
    return number_after(key, guest->abi.numbers, -1);
}

static void append(struct interception **list, struct interception new)
{
    while (*list)
        list = &(*list)->next;
    *(*list = malloc(sizeof new)) = new;
}

void intercept(const char *names, interceptor *before, interceptor *after)
{
    if (!names)
        append(&for_all, (struct interception){EVERY_SYSCALL, "", before, after, NULL});
    for (char *rest = names ? strdup(names) : NULL, *name; (name = strsep(&rest, " "));) {
        int64_t number = syscall_number(name);
        if (number >= 0)
            append(&by_number[number % GUEST_SYSCALLS],
                   (struct interception){number, name, before, after, NULL});
    }
}

void skip_call(struct call *call, int64_t result)
{
    call->is_skipped = true;
    call->number = syscall_number("getpid"); /* what QEMU does in its place */
    call->result = result;
}

bool call_is_skipped(void)
{
    return current.phase == ENTERED && current.own.is_skipped;
}

static void run(const struct interception *it, interceptor *function, struct call *call)
{
    call->name = it->name;
    if (function && (it->number == current.own.number || it->number == EVERY_SYSCALL))
        function(call);
}

static void run_before(const struct interception *each, struct call *call)
{
    for (; each && !call->is_skipped && !call->is_extra; each = each->next)
        run(each, each->before, call);
}

static void run_after(const struct interception *each, struct call *call)
{
    for (; each; each = each->next)
        run(each, each->after, call);
}

static void enter_phase(enum phase phase)
{
    current.phase = phase;
    self.is_unsettled = phase != IDLE && phase != ENTERED;
    if (self.is_unsettled)
        sample_next(0);
}

/* The instruction may have a condition, so nothing is changed until it has left its block. */
static void on_instruction(UNUSED unsigned vcpu, void *address_and_immediate)
{
    current.address = (uintptr_t)address_and_immediate >> 8;
    current.immediate = (uintptr_t)address_and_immediate & 0xff;
    enter_phase(AT_INSTRUCTION);
}

void watch_for_syscall(struct qemu_block *block)
{
    struct qemu_instruction *last = last_instruction(block);
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    uint32_t verdict = verdict_on(bytes, copy_instruction(last, bytes), guest->abi.instructions);
    uintptr_t immediate = verdict == NUMBER_IN_SECOND_BYTE ? bytes[1] : 0;
    if (verdict)
        call_at_instruction(last, on_instruction, qemu_plugin_insn_vaddr(last) << 8 | immediate);
}

/* QEMU has put the number, and then the instruction's length, in the register file. With zero
 * there, it looks in the number's register. */
static void clear_immediate(void)
{
    uint32_t *words = self.registers;
    size_t at = IMMEDIATE_SEARCH_BYTES / sizeof *words;
    while (at && (words[at] != current.immediate || words[at + 1] != 2))
        at--; /* from the end, since the guest's own values come first */
    if (at)
        words[at] = 0;
}

static void put_in_registers(uint64_t number, const uint64_t arguments[6])
{
    set_guest_register(guest->abi.number_register, number);
    for (int i = 0; i < 6; i++)
        set_guest_register(guest->abi.argument_registers[i], arguments[i]);
}

static bool is_unreported(int64_t number)
{
    for (int i = 0; i < UNREPORTED_SYSCALLS && guest->abi.unreported[i]; i++)
        if (guest->abi.unreported[i] == number)
            return true;
    return false;
}

bool is_at_syscall(void)
{
    return current.phase == AT_INSTRUCTION;
}

void prepare_syscall(void)
{
    current.number_register = guest_register(guest->abi.number_register);
    current.own = (struct call){.number = (int32_t)(current.immediate ?: current.number_register)};
    for (int i = 0; i < 6; i++)
        current.own.arguments[i] = guest_register(guest->abi.argument_registers[i]);

    struct call made = current.own;
    run_before(for_all, &made);
    run_before(by_number[(uint64_t)made.number % GUEST_SYSCALLS], &made);
    current.own.is_skipped = made.is_skipped;
    current.own.result = made.result;
    current.is_extra = made.is_extra;
    if (current.immediate && made.number != current.immediate)
        clear_immediate();
    put_in_registers(made.number, made.arguments);
    enter_phase(is_unreported(made.number) ? UNREPORTED : PREPARED);
    current.made = made;
    if (current.phase == UNREPORTED && register_file_bytes)
        request_pause(); /* Its effects are then known before the next block. */
}

/* QEMU has read the registers. Restored now, they are right in a child and for a restart too. */
static void enter_own_call(void)
{
    put_in_registers(current.number_register, current.own.arguments);
    enter_phase(ENTERED);
    events->syscall(current.own.number, current.own.arguments);
}

/* The process has a single thread until then. */
static RARE void check_first_syscall(const uint64_t arguments[6])
{
    is_checked = true;
    require(!is_at_syscall(), "leaves blocks unseen");
    for (int i = 0; current.phase == PREPARED && i < 6; i++)
        require(guest_unsigned(arguments[i]) == guest_unsigned(current.made.arguments[i]),
                "keeps the guest's registers in an unknown order");
}

void enter_syscall(int64_t number, const uint64_t arguments[6])
{
    if (!is_checked && self.registers)
        check_first_syscall(arguments);
    if (current.phase != PREPARED)
        events->syscall(number, arguments);
    else if (!current.is_extra)
        enter_own_call();
    errno = 0;
}

void leave_syscall(int64_t number, int64_t result)
{
    int error = errno;
    bool is_known = current.phase == PREPARED || current.phase == ENTERED;
    current.made.result = result;
    if (events->made_call)
        events->made_call(is_known ? &current.made : &(struct call){.number = number});
    if (current.phase == PREPARED) {
        set_guest_pc(current.address);
        return enter_phase(REWOUND);
    }
    if (current.phase != ENTERED)
        return events->syscall_return(number, result);
    struct call *own = &current.own;
    if (!own->is_skipped)
        own->result = result;
    own->is_refused = !own->is_skipped && is_error(own->result) && !error;
    run_after(by_number[(uint64_t)own->number % GUEST_SYSCALLS], own);
    run_after(for_all, own);
    if (result == RESULT_RESTART || result == RESULT_SIGRETURN)
        own->result = result;
    enter_phase(own->result == result ? IDLE : OVERRIDDEN);
    events->syscall_return(own->number, own->result);
}

bool settle_syscall(void)
{
    bool is_rewound = current.phase == REWOUND;
    if (current.phase == UNREPORTED) {
        int64_t result = guest_register(guest->abi.result_register);
        enter_own_call();
        set_guest_register(guest->abi.result_register, result);
        leave_syscall(current.own.number, result);
    }
    if (current.phase == PREPARED || is_rewound)
        put_in_registers(current.number_register, current.own.arguments);
    else if (current.phase == OVERRIDDEN)
        set_guest_register(guest->abi.result_register, current.own.result);
    enter_phase(IDLE);
    return is_rewound;
}
