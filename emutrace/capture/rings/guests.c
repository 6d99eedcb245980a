/* What the controller tells the plugin through the arena, and asks of it. */
#include "drain.h"

API struct guest *drain_guest(struct drain *drain, uint32_t index)
{
    return index < ARENA_GUESTS ? &drain->arena->guests[index] : NULL;
}

API struct system *drain_system(struct drain *drain)
{
    return &drain->arena->system;
}

API struct schedule *drain_schedule(struct drain *drain)
{
    return &drain->arena->schedule;
}

/* Has the vCPU that waits on a question read guest memory. False if QEMU does not answer. */
API bool drain_read_guest(struct drain *drain)
{
    enum { PATIENCE_MS = 100, MOST_WAITS = 100 };
    _Atomic uint32_t *state = &drain->arena->system.question.state;
    *state = QUESTION_READ;
    futex_wake(state);
    for (int waits = 0; *state == QUESTION_READ && waits < MOST_WAITS; waits++)
        futex_wait(state, QUESTION_READ, PATIENCE_MS);
    return *state != QUESTION_READ;
}

API void drain_answer(struct drain *drain)
{
    drain->arena->system.question.state = QUESTION_ANSWERED;
    futex_wake(&drain->arena->system.question.state);
}

API void drain_reply(struct drain *drain, uint32_t slot, uint32_t reply)
{
    drain->arena->slots[slot % ARENA_SLOTS].reply = reply;
    futex_wake(&drain->arena->slots[slot % ARENA_SLOTS].reply);
}

API void drain_forget_file(struct drain *drain, uint64_t key)
{
    atomic_compare_exchange_strong(&drain->arena->held_files[key % HELD_FILES], &key, 0);
}

API bool drain_has_process_image(struct drain *drain, uint32_t process_image)
{
    FOR_EACH_LIVE_SLOT(index, drain->arena)
        if (drain->arena->slots[index].process_image == process_image)
            return true;
    return false;
}

API void drain_sleep(struct drain *drain, long milliseconds)
{
    futex_wait(&drain->arena->doorbell, 0, milliseconds);
    drain->arena->doorbell = 0;
}
