/* Tells the controller which files the guest reads, by whatever path, link or syscall. */
#include "system.h"

enum { INODE, NUMBER, DEVICE, MODE }; /* a hook's fields; the others start from the first */
enum { INPUT_PIPE = S_IFIFO | 01666, REMEMBERED = 1 << 12 }; /* init gives it that mode */

static uint64_t member(const struct hook *hook, int field, uint64_t inode)
{
    return follow_field(&hook->fields[field], inode);
}

/* Only what first happens to a file matters, so most repeats are left out. */
static void tell_once(const char *verb, const struct hook *hook, uint64_t inode)
{
    static _Atomic uint64_t told[REMEMBERED];
    uint64_t number = member(hook, NUMBER, inode), device = member(hook, DEVICE, inode);
    uint64_t key = device << 40 ^ number;
    if (atomic_exchange(&told[number % REMEMBERED], key) == key)
        return;
    char text[64];
    snprintf(text, sizeof text, "%s/%lu %lu", verb, device, number);
    write_message(text);
}

/* The kernel looks at a splice's source before its target. */
static void follow_privacy(const struct hook *hook, uint64_t pipe)
{
    __auto_type call = &here.vcpu->task->syscall;
    if (hook->role == HOOK_PIPE_WRITE && call->passes_private)
        make_channel_private(pipe, 0);
    else if (!call->pipe)
        call->pipe = pipe;
    else if (call->role == ROLE_SPLICE && pipe != call->pipe)
        make_channel_private(pipe, call->pipe);
}

bool reads_private(const struct kernel_task *task)
{
    return task->syscall.reads_private ||
           (task->syscall.role == ROLE_READ && is_private_channel(task->syscall.pipe));
}

void on_file(const struct hook *hook, uint64_t first, uint64_t second)
{
    uint64_t inode = member(hook, INODE, first), mode = member(hook, MODE, inode);
    __auto_type call = &here.vcpu->task->syscall;
    if (S_ISFIFO(mode))
        follow_privacy(hook, member(hook, DEVICE, inode) << 40 ^ member(hook, NUMBER, inode));
    if (hook->role == HOOK_READ && S_ISREG(mode)) {
        call->reads_private = !(mode & S_IROTH);
        if (call->reads_private && call->role == ROLE_SPLICE && call->pipe)
            make_channel_private(call->pipe, 0);
        tell_once("read", hook, inode);
    } else if (hook->role == HOOK_TRUNCATE && !second) {
        tell_once("emptied", hook, inode);
    } else if (hook->role == HOOK_PIPE && mode == INPUT_PIPE) {
        tell_once("input", hook, inode);
    }
}
