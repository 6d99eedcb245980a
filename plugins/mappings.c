/* Tells the controller which file is where. A new mapping overrides the old ones beneath it, so
 * munmap needs no record. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "guest_memory.h"
#include "stream.h"
#include "user_mode.h"

struct PACKED map_with_path {
    struct map_note map;
    char path[PATH_MAX];
};

static void note_map(struct map_with_path *note, size_t path_length)
{
    note->map.note.scope = scope;
    write_note(REC_MAP, 0, &note->map.note, sizeof note->map + path_length);
}

/* Not sscanf, for the reason given at option_number. */
static uint64_t next_hex(const char **text)
{
    uint64_t value = 0;
    for (const char *c = *text;; c++) {
        *text = c + 1;
        if (*c >= '0' && *c <= '9')
            value = value << 4 | (*c - '0');
        else if (*c >= 'a' && *c <= 'f')
            value = value << 4 | (*c - 'a' + 10);
        else
            return value;
    }
}

/* QEMU maps the program and its loader without a guest syscall. The guest has not started yet, so
 * it cannot see our descriptor. QEMU's own files are listed too, but hold no guest block. */
void note_initial_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, maps)) {
        const char *field = line, *path = strchr(line, '/');
        struct map_with_path note;
        note.map.start = next_hex(&field) - guest_base;
        note.map.end = next_hex(&field) - guest_base;
        field += sizeof "rwxp";
        note.map.file_offset = next_hex(&field);
        if (path) {
            size_t length = strcspn(path, "\n");
            memcpy(note.path, path, length);
            note_map(&note, length);
        }
    }
    fclose(maps);
}

void note_mmap(enum syscall_role role, const uint64_t given[6], uint64_t address)
{
    enum { LENGTH = 1, FLAGS = 3, DESCRIPTOR = 4, OFFSET = 5 };
    uint64_t arguments[6];
    for (int i = 0; i < 6; i++) {
        arguments[i] = guest_unsigned(given[i]);
        if (role == ROLE_MMAP_INDIRECT && !guest_word(given[0], i, &arguments[i]))
            return;
    }
    struct map_with_path note;
    note.map.start = address;
    note.map.end = address + ((arguments[LENGTH] + 4095) & ~4095ull);
    note.map.file_offset = arguments[OFFSET] << (role == ROLE_MMAP_PAGES ? 12 : 0);
    ssize_t length = 0;
    if (!(arguments[FLAGS] & MAP_ANONYMOUS)) {
        char link[64];
        snprintf(link, sizeof link, "/proc/thread-self/fd/%d", (int)arguments[DESCRIPTOR]);
        length = readlink(link, note.path, sizeof note.path);
    }
    note_map(&note, length < 0 ? 0 : length);
}
