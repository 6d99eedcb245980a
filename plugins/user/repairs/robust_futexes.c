/* QEMU has no robust futexes, so a mutex whose owner died stays locked for ever.
 *
 * When a thread exits, or ends its process, we mark its locks. After a signal, only the kernel
 * can. So where a guest's list looks like ours, we hang it on the end of that. */
#include "repairs.h"
#include "user/record/record.h"

enum { NEXT, LOCK_OFFSET };
enum { MOST_HEADS = 1024 };

static THREAD_LOCAL uint64_t head;

/* The slot's lifeline is the first that a thread holds, and so the last on its list. */
static void hang_on_own_list(uint64_t list)
{
    self.slot->owner.link.next = list ? (void *)list : &self.lifelines.list;
}

static bool kernel_can_read(uint64_t list)
{
    int64_t offset = 0;
    guest_read(list + sizeof offset, &offset, sizeof offset);
    return self.traced && guest->word_size == sizeof offset && host_address(list) == (void *)list &&
           offset == LINK_TO_HOLDER;
}

/* The lists that any thread has had. There are few, since new threads reuse the old ones' memory. */
static _Atomic uint64_t heads[MOST_HEADS];

static void remember(uint64_t list)
{
    for (_Atomic uint64_t *each = heads; each < heads + MOST_HEADS && *each != list; each++)
        if (atomic_compare_exchange_strong(each, &(uint64_t){0}, list))
            return;
}

bool may_hold_robust_futexes(void)
{
    uint64_t first;
    for (_Atomic uint64_t *each = heads; each < heads + MOST_HEADS && *each; each++)
        if (read_guest_word(*each, NEXT, &first) && first && first != *each)
            return true;
    return heads[MOST_HEADS - 1];
}

/* Otherwise the refusal stands, which glibc ignores. */
static void after_set_robust_list(struct call *call)
{
    if (call->arguments[1] != 3 * guest->word_size || !call->is_refused)
        return;
    head = call->arguments[0];
    if (keeps_inputs)
        remember(head);
    if (kernel_can_read(head)) {
        hang_on_own_list(head);
        call->result = 0;
    } else if (arena->schedule.plan.is_isolated) { /* A trial must not depend on being traced. */
        call->result = 0;
    }
}

static uint32_t in_guests_order(uint32_t value)
{
    return guest->big_endian ? __builtin_bswap32(value) : value;
}

static void mark_owner_dead(uint64_t address)
{
    _Atomic uint32_t *lock = host_address(guest_unsigned(address));
    uint32_t seen;
    while (guest_read(address, &seen, sizeof seen) == sizeof seen &&
           (in_guests_order(seen) & FUTEX_TID_MASK) == syscall(SYS_gettid)) {
        uint32_t marked = (in_guests_order(seen) & FUTEX_WAITERS) | FUTEX_OWNER_DIED;
        marked = in_guests_order(marked);
        if (!atomic_compare_exchange_strong(lock, &seen, marked))
            continue;
        if (keeps_inputs)
            log_store(address, sizeof marked);
        if (record_accesses)
            write_unseen(0, true, guest_unsigned(address), &marked, sizeof marked);
        futex_wake(lock);
    }
}

/* Not left to the kernel, since QEMU lets others reuse the thread's memory before it is gone. */
void release_robust_futexes(void)
{
    uint64_t offset, entry;
    if (!read_guest_word(head, LOCK_OFFSET, &offset) || !read_guest_word(head, NEXT, &entry))
        return;
    if (self.traced)
        hang_on_own_list(0);
    for (uint64_t count = 0, next; count < ROBUST_LIST_LIMIT; count++, entry = next) {
        entry &= ~1ull; /* It tells of priority inheritance. */
        if (entry == head || !read_guest_word(entry, NEXT, &next))
            break;
        mark_owner_dead(entry + offset);
    }
}

/* With --mem an exit waits until the call is recorded, so that the stores are its own. */
static void on_exit_instruction(struct call *call)
{
    if (is_call_of(call, "exit") ? !(record_accesses || keeps_inputs) || !self.traced
                                 : !kernel_can_read(head))
        release_robust_futexes();
}

static void in_forked_child(void)
{
    head = 0;
}

void repair_robust_futexes(void)
{
    intercept("set_robust_list", NULL, after_set_robust_list);
    intercept("exit exit_group", on_exit_instruction, NULL);
    pthread_atfork(NULL, NULL, in_forked_child);
}
