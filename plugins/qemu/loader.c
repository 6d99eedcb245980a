/* QEMU maps the program, its loader, the vDSO and the stack without a guest's syscall. We see it do
 * so through its imports: it reads what the host's page size does not let it map. */
#include "private.h"

enum { MOST_LOADS = 256, USUAL_STACK_BYTES = 8 << 20 };

/* ---- The stack ---- */

static uint64_t stack_size, room;
static char *stack_guard;

uint64_t keep_room_below_stack(uint64_t wanted, uint64_t limit)
{
    uint64_t largest = guest->word_size == 4 ? INT32_MAX : INT64_MAX;
    room = wanted;
    return stack_size = limit > USUAL_STACK_BYTES && limit <= largest ? limit : USUAL_STACK_BYTES;
}

/* QEMU 7.2 hands out a 32-bit guest's addresses downwards, so the loader would come next. */
static void skip_room(void)
{
    uint32_t *next = QEMU_SYMBOL("mmap_next_start");
    uintptr_t *base = QEMU_SYMBOL("guest_base");
    if (guest->word_size == 4 && next && base && *base + *next == (uintptr_t)stack_guard &&
        *next > 2 * room)
        *next -= room;
}

static void *map_stack(void *start, size_t size, int protection, int flags)
{
    if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
        char *found = mmap(start, room + size, PROT_NONE, flags | MAP_NORESERVE, -1, 0);
        room = found == MAP_FAILED ? 0 : room;
        start = room ? found + room : start;
        flags |= room ? MAP_FIXED : 0;
    }
    start = mmap(start, size, protection, flags | MAP_NORESERVE, -1, 0);
    if (protection != PROT_NONE) { /* or QEMU was only looking for a place */
        stack_guard = start;
        skip_room();
    }
    return start;
}

bool find_first_stack(uint64_t *start, uint64_t *room_start)
{
    uint64_t guard = (uintptr_t)stack_guard - guest_base;
    *start = guard + getpagesize();
    *room_start = guard - smaller(room, guard);
    return guest_sp() - *start < stack_size;
}

/* ---- The rest ---- */

static struct load loads[MOST_LOADS + 1], *loads_end = loads; /* at the host's addresses, so far */

static void add_load(void *start, size_t size, int file, off_t offset, bool is_writable,
                     bool is_mapped)
{
    if (!entry_point && loads_end < loads + MOST_LOADS)
        *loads_end++ = (struct load){(uintptr_t)start, size, offset,
                                     fcntl(file, F_DUPFD_CLOEXEC, 0), is_writable, is_mapped};
}

static void *on_mmap(void *wish, size_t size, int protection, int flags, int file, off_t offset)
{
    /* The stack is the first mapping of its size, give or take a guard. */
    bool is_stack =
        !stack_guard && flags & MAP_ANONYMOUS && size - stack_size - 1 < 2u * getpagesize();
    void *start = is_stack ? map_stack(wish, size, protection, flags)
                           : mmap(wish, size, protection, flags, file, offset);
    bool is_guests = flags & MAP_FIXED || (!entry_point && program_mapping());
    if (start != MAP_FAILED && is_guests && protection != PROT_NONE)
        add_load(start, size, flags & MAP_ANONYMOUS ? -1 : file, offset, protection & PROT_WRITE,
                 true);
    return start;
}

static ssize_t on_pread(int file, void *start, size_t size, off_t offset)
{
    ssize_t count = pread(file, start, size, offset);
    if (count > 0)
        add_load(start, count, file, offset, true, false);
    return count;
}

void watch_loader(void)
{
    DETOUR({"mmap", on_mmap}, {"pread", on_pread});
}

uintptr_t program_mapping(void)
{
    for (const struct load *each = loads; each < loads_end; each++)
        if (each->is_mapped && each->file >= 0)
            return guest_base + each->start;
    return 0;
}

bool is_loaded_part(uint64_t address)
{
    for (struct load *each = loads; each < loads_end; each++)
        if (each->is_mapped && address - each->start < each->size)
            return true;
    return false;
}

const struct load *loaded_parts(void)
{
    bool has_entry = false;
    for (struct load *each = loads; each < loads_end; each++) {
        each->start -= guest_base;
        has_entry |= entry_point - each->start < each->size;
    }
    require(has_entry || loads_end == loads + MOST_LOADS, "loads programs unseen");
    return loads;
}

/* ---- Where it looks for the loader, and for any other file ---- */

static const char *(*find_path)(const char *path);

/* In user mode, QEMU calls this only for the table in which it remembers each path's place. */
static int on_look_up(UNUSED void *table, const char *path, UNUSED void **key, const char **place)
{
    *place = find_path(path);
    return true;
}

bool redirect_paths(const char *(*find)(const char *path))
{
    find_path = find;
    return DETOUR({"g_hash_table_lookup_extended", on_look_up});
}
