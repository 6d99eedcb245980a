/* What QEMU gets wrong about a signal's action. */
#include "repairs.h"

enum { NUMBER, NEW, OLD }; /* rt_sigaction's arguments */
enum { FLAGS = 1, MASK = 2, TRUE_SIZE = 3 * 8 };

/* riscv64's action has no restorer before its mask, but QEMU 7.2 expects one. An action that ends
 * in two masks suits every QEMU. It goes on the stack, whose bytes are put back. */
static THREAD_LOCAL struct {
    uint64_t address;
    uint64_t bytes[2][4];
} borrowed;

static void widen_actions(struct call *call)
{
    uint64_t *arguments = call->arguments, action[4] = {0};
    uint64_t address = guest_sp() - sizeof borrowed.bytes;
    borrowed.address = 0;
    if ((arguments[NEW] && guest_read(arguments[NEW], action, TRUE_SIZE) < TRUE_SIZE) ||
        guest_read(address, borrowed.bytes, sizeof borrowed.bytes) < sizeof borrowed.bytes)
        return;
    action[MASK + 1] = action[MASK];
    guest_write(borrowed.address = address, action, sizeof action);
    arguments[NEW] = arguments[NEW] ? address : 0;
    arguments[OLD] = arguments[OLD] ? address + sizeof action : 0;
}

static void narrow_old_action(struct call *call)
{
    uint64_t action[4];
    if (!borrowed.address)
        return;
    guest_read(borrowed.address + sizeof action, action, sizeof action);
    guest_write(borrowed.address, borrowed.bytes, sizeof borrowed.bytes);
    uint64_t old = call->arguments[OLD];
    if (call->result == 0 && old && guest_write(old, action, TRUE_SIZE) < TRUE_SIZE)
        call->result = -EFAULT;
}

/* QEMU keeps SA_NOCLDSTOP and SA_NOCLDWAIT from the kernel. */
static THREAD_LOCAL uint64_t child_flags;

static void read_child_flags(struct call *call)
{
    uint64_t action = call->arguments[NUMBER] == SIGCHLD ? call->arguments[NEW] : 0;
    child_flags = guest_word(action, FLAGS) & (SA_NOCLDSTOP | SA_NOCLDWAIT);
}

static void pass_on_child_flags(struct call *call)
{
    struct sigaction action;
    if (child_flags && call->result == 0 && sigaction(SIGCHLD, NULL, &action) == 0) {
        action.sa_flags |= child_flags;
        sigaction(SIGCHLD, &action, NULL);
    }
}

void repair_sigaction(void)
{
    intercept("rt_sigaction", read_child_flags, pass_on_child_flags);
    if (guest->traits & TRAIT_NO_RESTORER)
        intercept("rt_sigaction", widen_actions, narrow_old_action);
}
