/* Tells other processes when a thread has gone, however it went: the kernel marks each futex on an
 * ending thread's robust list (set_robust_list(2)).
 *
 * A thread has one such list, and ours replaces the C library's. So only QEMU's threads and our
 * own hold a lifeline, since they have no robust mutex. */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

struct lifeline {
    _Atomic uint32_t holder; /* 0, or FUTEX_WAITERS with a thread's id or the kernel's mark */
    /* As far apart as in the locks of most 64-bit guests, whose list can then continue ours. */
    struct robust_list link __attribute__((aligned(32)));
};

enum { LINK_TO_HOLDER = -(int)offsetof(struct lifeline, link) };

static inline void set_holder(struct lifeline *lifeline, uint32_t tid)
{
    lifeline->holder = FUTEX_WAITERS | tid; /* The flag has the kernel wake whoever waits. */
}

/* `ours` must be the same for all of a thread's lifelines, and last as long as the thread. */
static inline void hold_lifeline(struct lifeline *lifeline, struct robust_list_head *ours)
{
    struct robust_list_head *head = NULL;
    syscall(SYS_get_robust_list, 0, &head, &(size_t){0});
    if (head != ours) {
        *ours = (struct robust_list_head){{&ours->list}, LINK_TO_HOLDER, NULL};
        syscall(SYS_set_robust_list, ours, sizeof *ours);
    }
    lifeline->link.next = ours->list.next;
    ours->list.next = &lifeline->link;
    set_holder(lifeline, syscall(SYS_gettid));
}

static inline bool holder_is_gone(const struct lifeline *lifeline)
{
    return lifeline->holder & FUTEX_OWNER_DIED;
}
