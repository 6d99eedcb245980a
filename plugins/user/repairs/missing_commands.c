/* Commands and flags that QEMU 7.2 refuses or ignores, though the host can carry them out. */
#include "repairs.h"

static int64_t from_host(long result)
{
    return result < 0 ? -errno : result;
}

static int64_t store_int(uint64_t address, uint32_t value)
{
    return guest_put(address, value, sizeof value) ? 0 : -EFAULT;
}

/* QEMU has no cache to flush, but forgets to say that it succeeded. */
static void after_cacheflush(struct call *call)
{
    call->result = 0;
}

/* Programs expect this of a device that lacks a request. */
static void after_ioctl(struct call *call)
{
    if (call->is_refused && call->result == -ENOSYS)
        call->result = -ENOTTY;
}

static void before_prctl(struct call *call)
{
    const uint64_t *given = call->arguments;
    int option = given[0], value = 0;
    if (option == PR_GET_CHILD_SUBREAPER && prctl(option, &value) == 0)
        skip_call(call, store_int(given[1], value));
    else if (option == PR_SET_CHILD_SUBREAPER || option == PR_SET_THP_DISABLE ||
             option == PR_GET_THP_DISABLE)
        skip_call(call, from_host(prctl(option, given[1], given[2], given[3], given[4])));
}

/* These are no mere hints. Random generators rely on the first to notice a fork. */
static void after_madvise(struct call *call)
{
    uint64_t start = call->arguments[0], size = call->arguments[1];
    int advice = call->arguments[2];
    if (call->result ||
        (advice != MADV_WIPEONFORK && advice != MADV_KEEPONFORK && advice != MADV_REMOVE))
        return;
    struct range range = range_from(start);
    if (range.start == start && range.kind && size <= range.end - start)
        call->result = from_host(advise(host_address(start), size, advice));
}

/* Both flags give the parent a number, at the same address. */
static bool forks_with(struct call *call, uint64_t flag)
{
    return (*clone_flags(call) & (CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_THREAD)) == flag;
}

static void before_clone(struct call *call)
{
    if (forks_with(call, CLONE_PIDFD))
        *clone_flags(call) &= ~CLONE_PIDFD;
}

static void after_clone(struct call *call)
{
    if (call->result > 0 && forks_with(call, CLONE_PIDFD))
        store_int(call->arguments[2], syscall(SYS_pidfd_open, call->result, 0));
    else if (call->result > 0 && forks_with(call, CLONE_PARENT_SETTID))
        store_int(call->arguments[2], call->result);
}

void repair_missing_commands(void)
{
    intercept("cacheflush", NULL, after_cacheflush);
    intercept("ioctl", NULL, after_ioctl);
    intercept("prctl", before_prctl, NULL);
    intercept("madvise", NULL, after_madvise);
    intercept("clone", before_clone, after_clone);
}
