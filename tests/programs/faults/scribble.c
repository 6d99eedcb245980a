/* scribble PLACE VALUE: works, overwrites a part of the tracer's shared memory, and works on. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arena.h"

__attribute__((noipa)) void before(void) {}
__attribute__((noipa)) void after(void) {}

/* QEMU shows the guest its own maps under /proc/self, but the host's under this name. */
static struct arena *find_arena(void)
{
    char line[512];
    FILE *maps = fopen("/proc/thread-self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "/SYSV"))
            return (struct arena *)strtoull(line, NULL, 16);
    exit(9);
}

static void wait_until_read(struct ring *ring)
{
    uint32_t head = ring->cursor - ring->base;
    while (ring->tail < head)
        usleep(1000);
}

int main(int argc, char **argv)
{
    struct arena *arena = find_arena();
    struct slot *slot = arena->slots;
    for (int i = 0; i < 1000; i++)
        before();
    wait_until_read(&slot->events);
#define WHOLE(field) &(field), sizeof(field)
    const struct {
        const char *name;
        void *start;
        size_t size;
    } places[] = {
        {"header", arena, offsetof(struct arena, guests)},
        {"arena", WHOLE(*arena)},
        {"controller", WHOLE(arena->controller)},
        {"detached", WHOLE(arena->detached)},
        {"slots_used", WHOLE(arena->slots_used)},
        {"sequence", WHOLE(arena->sequence)},
        {"tables", WHOLE(arena->guests[0])},
        {"slot", WHOLE(*slot)},
        {"state", WHOLE(slot->state)},
        {"process_image", WHOLE(slot->process_image)},
        {"cursor", WHOLE(slot->events.cursor)},
        {"base", WHOLE(slot->events.base)},
        {"size", WHOLE(slot->events.words)},
        {"owner", WHOLE(slot->owner)},
        {"events", slot->events.base + slot->events.tail, 1 << 16},
        {"notes", slot->code.base + slot->code.tail, 1 << 16},
    };
    uint32_t value = strtoul(argv[2], NULL, 0);
    /* What the controller has read is safe, so it must not get there first. */
    write(1, "ready\n", 6);
    getchar();
    for (size_t i = 0; i < sizeof places / sizeof *places; i++)
        if (strcmp(places[i].name, argv[1]) == 0)
            for (size_t word = places[i].size / 4; word--;)
                ((volatile uint32_t *)places[i].start)[word] = value;
    write(1, "scribbled\n", 10);
    for (int i = 0; i < 5000000; i++)
        after();
    write(1, "done\n", 5);
    return 0;
}
