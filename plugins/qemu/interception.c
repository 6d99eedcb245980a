#include "interception.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/captures.h"
#include "common/instructions.h"
#include "common/translation.h"
#include "registers.h"
#include "stream.h"
#include "user/user.h"

enum { EVERY_SYSCALL = -2, IMMEDIATE_SEARCH_BYTES = 4096 };

/* Lists in the order of their making: one for each number, give or take Arm's high ones. */
static struct interception {
    int64_t number;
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

static __thread struct {
    enum phase phase;
    uint32_t immediate; /* the number, if the instruction holds it */
    uint64_t address, number_register;
    bool is_extra;
    struct call own;
} current __attribute__((tls_model("initial-exec")));

static int64_t number_of(const char *name, int length)
{
    char key[64];
    snprintf(key, sizeof key, ",%.*s=", length, name);
    return option_number(guest->abi.numbers, key, -1);
}

int64_t syscall_number(const char *name)
{
    return number_of(name, strlen(name));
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
        append(&for_all, (struct interception){EVERY_SYSCALL, before, after, NULL});
    for (size_t length; names && *names; names += length + (names[length] == ' ')) {
        int64_t number = number_of(names, length = strcspn(names, " "));
        if (number >= 0)
            append(&by_number[number % GUEST_SYSCALLS],
                   (struct interception){number, before, after, NULL});
    }
}

void skip_call(struct call *call, int64_t result)
{
    call->is_skipped = true;
    call->number = guest->abi.harmless;
    call->result = result;
}

bool has_failed(const struct call *call)
{
    return call->result < 0 && call->result >= -MAX_ERRNO;
}

static bool applies(const struct interception *it)
{
    return it->number == current.own.number || it->number == EVERY_SYSCALL;
}

static void run_before(const struct interception *each, struct call *call)
{
    for (; each && !call->is_skipped && !call->is_extra; each = each->next)
        if (each->before && applies(each))
            each->before(call);
}

static void run_after(const struct interception *each, struct call *call)
{
    for (; each; each = each->next)
        if (each->after && applies(each))
            each->after(call);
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
    struct qemu_instruction *last =
        qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
    uint8_t bytes[4] = {0};
    size_t size = smaller(qemu_plugin_insn_size(last), sizeof bytes);
    qemu_copy_instruction(last, bytes, size);
    uint32_t verdict = verdict_on(bytes, size, guest->abi.instructions);
    uintptr_t immediate = verdict == NUMBER_IN_SECOND_BYTE ? bytes[1] : 0;
    if (verdict)
        qemu_plugin_register_vcpu_insn_exec_cb(
            last, on_instruction, CALLBACK_PLAIN,
            (void *)(qemu_plugin_insn_vaddr(last) << 8 | immediate));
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
    registers_set_near_sp(guest->abi.number_register, number);
    for (int i = 0; i < 6; i++)
        registers_set_near_sp(guest->abi.argument_registers[i], arguments[i]);
}

static bool is_unreported(int64_t number)
{
    for (int i = 0; i < UNREPORTED_SYSCALLS && guest->abi.unreported[i]; i++)
        if (guest->abi.unreported[i] == number)
            return true;
    return false;
}

bool on_block_left(void)
{
    if (current.phase != AT_INSTRUCTION)
        return false;
    current.number_register = registers_near_sp(guest->abi.number_register);
    current.own = (struct call){.number = (int32_t)(current.immediate ?: current.number_register)};
    for (int i = 0; i < 6; i++)
        current.own.arguments[i] = registers_near_sp(guest->abi.argument_registers[i]);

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
    return true;
}

/* QEMU has read the registers. Restored now, they are right in a child and for a restart too. */
static void enter_own_call(void)
{
    put_in_registers(current.number_register, current.own.arguments);
    enter_phase(ENTERED);
    on_syscall(current.own.number, current.own.arguments);
}

void on_qemu_syscall(int64_t number, const uint64_t arguments[6])
{
    if (current.phase != PREPARED)
        on_syscall(number, arguments);
    else if (!current.is_extra)
        enter_own_call();
    errno = 0;
}

void on_qemu_syscall_return(int64_t number, int64_t result)
{
    if (current.phase == PREPARED) {
        registers_set_pc(current.address);
        return enter_phase(REWOUND);
    }
    if (current.phase != ENTERED)
        return on_syscall_return(number, result);
    struct call *own = &current.own;
    if (!own->is_skipped)
        own->result = result;
    own->is_refused = !own->is_skipped && has_failed(own) && !errno;
    run_after(by_number[(uint64_t)own->number % GUEST_SYSCALLS], own);
    run_after(for_all, own);
    if (result == RESULT_RESTART || result == RESULT_SIGRETURN)
        own->result = result;
    enter_phase(own->result == result ? IDLE : OVERRIDDEN);
    on_syscall_return(own->number, own->result);
}

bool settle_syscall(void)
{
    bool is_rewound = current.phase == REWOUND;
    if (current.phase == UNREPORTED) {
        int64_t result = registers_near_sp(guest->abi.result_register);
        enter_own_call();
        registers_set_near_sp(guest->abi.result_register, result);
        on_qemu_syscall_return(current.own.number, result);
    }
    if (current.phase == PREPARED || is_rewound)
        put_in_registers(current.number_register, current.own.arguments);
    else if (current.phase == OVERRIDDEN)
        registers_set_near_sp(guest->abi.result_register, current.own.result);
    enter_phase(IDLE);
    return is_rewound;
}
