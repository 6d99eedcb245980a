/* Plays the part of QEMU: each thread passes a list of words to the plugin's own stream.c. */
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>

#include "common/common.h"

struct script {
    pthread_t thread;
    const uint32_t *words, *end;
};

bool take_traffic(struct memory_change *change)
{
    return !change;
}

void finish_zeroing(void)
{
}

static void *play(void *argument)
{
    const struct script *script = argument;
    uint32_t note[RECORD_MAX_WORDS + WORDS(sizeof(struct note))];
    stream_open();
    for (const uint32_t *at = script->words; at < script->end; at++) {
        uint32_t kind = HEADER_KIND(*at), detail = HEADER_DETAIL(*at), size = 4 * HEADER_WORDS(*at);
        if (!(*at & RECORD_FLAG)) {
            write_block(FIRST_BLOCK_ID + *at);
            continue;
        }
        if (kind == REC_STAMP)
            write_stamp(detail);
        else if (!is_note_header(*at))
            write_event(kind, detail, at + 1, size);
        else
            write_note(kind, detail, memcpy(note, at + 1, size), size);
        at += size / 4;
    }
    return NULL;
}

struct script *start_thread(const uint32_t *words, size_t count)
{
    struct script *script = malloc(sizeof *script);
    *script = (struct script){.words = words, .end = words + count};
    pthread_create(&script->thread, NULL, play, script);
    return script;
}

bool has_ended(struct script *script, bool waits)
{
    if ((waits ? pthread_join : pthread_tryjoin_np)(script->thread, NULL))
        return false;
    free(script);
    return true;
}

/* The parts of the arena that are in use, by turns: its start, a slot, and a slot's two rings. */
void *part_of_arena(unsigned part, unsigned slot_index, size_t *size)
{
    struct slot *slot = &arena->slots[slot_index];
    struct ring *ring = part == 2 ? &slot->events : &slot->code;
    *size = part == 0   ? offsetof(struct arena, guests)
            : part == 1 ? sizeof *slot
                        : (size_t)(ring->cursor - ring->base) * sizeof *ring->base;
    return part == 0 ? (void *)arena : part == 1 ? (void *)slot : ring->base;
}

void detach(void)
{
    shmdt(arena);
}
