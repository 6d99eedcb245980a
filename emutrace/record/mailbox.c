/* The controller's end of an exec request. */
#include <sys/shm.h>

#include "arena.h"
#include "native.h"

/* NULL if the process that asked is gone. The size is the kernel's word, not the guest's. */
API struct mailbox *mailbox_open(int id, size_t *size)
{
    struct shmid_ds segment;
    if (shmctl(id, IPC_STAT, &segment) || segment.shm_segsz <= sizeof(struct mailbox))
        return NULL;
    *size = segment.shm_segsz;
    struct mailbox *mailbox = shmat(id, NULL, 0);
    if (mailbox == (void *)-1)
        return NULL;
    if (mailbox->magic == MAILBOX_MAGIC)
        return mailbox;
    shmdt(mailbox);
    return NULL;
}

API void mailbox_close(struct mailbox *mailbox, uint32_t state)
{
    mailbox->state = state;
    futex_wake(&mailbox->state);
    shmdt(mailbox);
}
