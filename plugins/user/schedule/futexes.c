/* Futexes, in place of the kernel's. Those with priority inheritance stay the kernel's. */
#include "scheduler.h"

enum { ADDRESS, OPERATION, VALUE, TIMEOUT, SECOND, BITSET };

static bool has_interrupting_handler;

static THREAD_LOCAL uint64_t deadline; /* 0 unless the call is to wait */

/* Processes may have one futex at different addresses. A waiter must put up with being woken in
 * vain, so those that may be on it are, and don't count. */
static bool is_surely_on(const struct scheduled *it, uint64_t address)
{
    return it->state == SCHEDULED_WAITING && it->pid == runner->pid && it->futex == address;
}

static int wake_elsewhere(uint64_t address)
{
    int count = 0;
    FOR_EACH_THREAD(each)
        if (each->state == SCHEDULED_WAITING && each->futex && !each->is_private &&
            each->pid != runner->pid && (each->futex - address) % PAGE == 0)
            wake(each, WOKEN_BY_THREAD), count++;
    return count;
}

/* Linux serves them in the order of their coming. */
static struct scheduled *first_waiter(uint64_t address, uint32_t bitset)
{
    struct scheduled *first = NULL;
    FOR_EACH_THREAD(each)
        if (is_surely_on(each, address) && each->bitset & bitset &&
            (!first || each->since < first->since))
            first = each;
    return first;
}

static int wake_some(const struct call *call, uint64_t address, int most, uint32_t bitset)
{
    int count = 0;
    struct scheduled *each;
    while ((!count || count < most) && (each = first_waiter(address, bitset)))
        wake(each, WOKEN_BY_THREAD), count++;
    if (shares_memory && !(call->arguments[OPERATION] & FUTEX_PRIVATE_FLAG))
        count = smaller(count + wake_elsewhere(address), most > 0 ? most : 1);
    return count;
}

/* A thread that joins it, or wants a robust lock of its, waits while the word holds its id. */
void wake_joiners(uint32_t tid)
{
    FOR_EACH_THREAD(each)
        if (each->state == SCHEDULED_WAITING && each->futex &&
            (each->expected & FUTEX_TID_MASK) == tid)
            wake(each, WOKEN_BY_THREAD);
}

static int check_word(uint64_t address, uint32_t expected)
{
    return address % sizeof expected                              ? -EINVAL
           : !guest_read(address, &(char){0}, 1)                  ? -EFAULT
           : guest_number(address, sizeof expected) != expected ? -EAGAIN
                                                                  : 0;
}

static int begin_wait(const struct call *call, bool is_absolute, uint32_t bitset)
{
    const uint64_t *given = call->arguments;
    clockid_t clock = given[OPERATION] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    uint64_t end = given[TIMEOUT] ? deadline_at(call, given[TIMEOUT], is_absolute, clock) : NEVER;
    int error = !end || !bitset ? -EINVAL : check_word(given[ADDRESS], given[VALUE]);
    if (error)
        return error;
    deadline = end;
    runner->futex = given[ADDRESS], runner->expected = given[VALUE], runner->bitset = bitset;
    runner->is_private = !!(given[OPERATION] & FUTEX_PRIVATE_FLAG);
    return 0;
}

static int requeue(const struct call *call)
{
    const uint64_t *given = call->arguments;
    int count = (int)given[VALUE] > 0 ? wake_some(call, given[ADDRESS], given[VALUE], ~0u) : 0;
    struct scheduled *each;
    for (int left = given[TIMEOUT]; left > 0 && given[SECOND] != given[ADDRESS] &&
                                    (each = first_waiter(given[ADDRESS], ~0u)); left--, count++)
        each->futex = given[SECOND], each->since = ++schedule->waits;
    return count;
}

static int change_and_wake(const struct call *call)
{
    const uint64_t *given = call->arguments;
    uint32_t code = given[BITSET], old = guest_number(given[SECOND], sizeof old);
    int32_t operand = (int32_t)(code << 8) >> 20, compared = (int32_t)(code << 20) >> 20;
    operand = code >> 31 ? 1u << (operand & 31) : (uint32_t)operand;
    const uint32_t news[8] = {operand, old + operand, old | operand, old & ~operand, old ^ operand};
    int32_t was = old;
    const bool holds[16] = {was == compared, was != compared, was < compared,
                            was <= compared, was > compared,  was >= compared};
    if (!guest_put(given[SECOND], news[code >> 28 & 7], sizeof old))
        return -EFAULT;
    return wake_some(call, given[ADDRESS], given[VALUE], ~0u) +
           (holds[code >> 24 & 15] ? wake_some(call, given[SECOND], given[TIMEOUT], ~0u) : 0);
}

static void before_futex(struct call *call)
{
    const uint64_t *given = call->arguments;
    switch (given[OPERATION] & FUTEX_CMD_MASK) {
    case FUTEX_WAIT:
        return skip_call(call, begin_wait(call, false, ~0u));
    case FUTEX_WAIT_BITSET:
        return skip_call(call, begin_wait(call, true, given[BITSET]));
    case FUTEX_WAKE:
        return skip_call(call, wake_some(call, given[ADDRESS], given[VALUE], ~0u));
    case FUTEX_WAKE_BITSET:
        return skip_call(call, wake_some(call, given[ADDRESS], given[VALUE], given[BITSET]));
    case FUTEX_REQUEUE:
        return skip_call(call, requeue(call));
    case FUTEX_CMP_REQUEUE:
        return skip_call(call, check_word(given[ADDRESS], given[BITSET]) ?: requeue(call));
    case FUTEX_WAKE_OP:
        return skip_call(call, change_and_wake(call));
    }
}

/* Where Linux would make the call again after a handler, the caller does, as if woken in vain. */
static void after_futex(struct call *call)
{
    uint64_t end = deadline;
    if (!end)
        return;
    deadline = 0;
    enum woken_by cause = wait_until(end);
    runner->futex = 0;
    if (cause == WOKEN_BY_CLOCK)
        call->result = -ETIMEDOUT;
    else if (cause == WOKEN_BY_SIGNAL && (has_interrupting_handler || end != NEVER))
        call->result = -EINTR;
}

static void before_sigaction(struct call *call)
{
    enum { HANDLER, FLAGS, IGNORES = 1 };
    uint64_t action = call->arguments[1];
    has_interrupting_handler |=
        guest_word(action, HANDLER) > IGNORES && !(guest_word(action, FLAGS) & SA_RESTART);
}

void model_futexes(void)
{
    intercept("futex futex_time64", before_futex, after_futex);
    intercept("rt_sigaction", before_sigaction, NULL);
}
