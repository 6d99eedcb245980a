/* The controller's end of an exec. */
#include <string.h>
#include <sys/shm.h>

#include "capture/rings/drain.h"

static void fill(struct launch *launch, uint32_t ticket, const char *text, size_t size)
{
    launch->ticket = 0;
    memcpy(launch->text, text, MIN(size, sizeof launch->text));
    launch->ticket = ticket;
}

API void mailbox_answer(struct drain *drain, uint32_t ticket, const char *text, size_t size)
{
    struct launch *answer = &drain->arena->mailbox.answers[ticket % EXEC_ANSWERS];
    fill(answer, ticket, text, size);
    futex_wake(&answer->ticket);
}

API void mailbox_stand_by(struct drain *drain, uint32_t index, uint32_t elf_kind, const char *text,
                          size_t size)
{
    struct launch *launch = &drain->arena->mailbox.standby[index % STANDBY_LAUNCHES];
    launch->elf_kind = elf_kind;
    fill(launch, true, text, size);
}

/* Lets one more user attach the arena. As its creator, we keep all rights. */
API void mailbox_admit(struct drain *drain, uint32_t user)
{
    struct shmid_ds segment;
    if (shmctl(drain->id, IPC_STAT, &segment) == 0) {
        segment.shm_perm.uid = user;
        shmctl(drain->id, IPC_SET, &segment);
    }
}
