/* Records the syscalls that give a range of memory other contents, or take it away. */
#include <sys/shm.h>

#include "common.h"

enum { MOST_SEGMENTS = 64, MOST_HEAPS = 256 };
enum { SYSTEM_V = -1, UNNAMED = -2, ANONYMOUS = -3 }; /* as devices */

static struct memory_change segments[MOST_SEGMENTS]; /* the System V ones that are attached */

static void write_change(enum memory_change_kind kind, uint64_t address, uint64_t size)
{
    struct memory_change change = {address, whole_pages(size)};
    write_event(REC_MEMORY, kind, &change, sizeof change);
}

static void remapped(uint64_t old, uint64_t old_size, uint64_t address, uint64_t size)
{
    uint64_t kept = address == old ? whole_pages(smaller(old_size, size)) : 0;
    if (old_size > kept)
        write_change(MEMORY_UNMAPPED, old + kept, old_size - kept);
    if (size > kept)
        write_change(MEMORY_MAPPED, address + kept, size - kept);
}

/* What the heap gave back is zeros when it grows again. */
static void moved_break(uint64_t end, uint32_t owner)
{
    static struct {
        uint64_t end, owner;
    } heaps[MOST_HEAPS];
    __auto_type heap = &heaps[owner % MOST_HEAPS];
    uint64_t old = heap->owner == owner ? whole_pages(heap->end) : 0;
    if (record_accesses && old && end > old)
        write_change(MEMORY_DISCARDED, old, end - old);
    heap->end = end, heap->owner = owner;
    write_change(MEMORY_BREAK, end, 0);
}

/* Scatters all files over one range of numbers, so thinly that no two overlap. */
static void write_shared(uint64_t address, uint64_t device, uint64_t inode, uint64_t offset)
{
    uint64_t start = (device * 0x9e3779b97f4a7c15ull + inode) * 0xbf58476d1ce4e5b9ull;
    start = (start >> 3 & -(uint64_t)PAGE) | (device == (uint64_t)ANONYMOUS ? 0 : SHARED_BY_NAME);
    struct memory_change change = {address, start + offset};
    if (record_accesses)
        write_event(REC_MEMORY, MEMORY_SHARED, &change, sizeof change);
}

static void shared(uint64_t address, int descriptor, uint64_t offset)
{
    struct stat status;
    if (!qemu.is_system && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode))
        write_shared(address, status.st_dev, status.st_ino, offset);
    else
        write_shared(address, descriptor < 0 ? ANONYMOUS : UNNAMED, arena->sequence++, 0);
}

static struct memory_change *segment_at(uint64_t address)
{
    struct memory_change *each = segments;
    while (each < segments + MOST_SEGMENTS - 1 && each->first != address)
        each++;
    return each;
}

static void attached(uint64_t address, int id)
{
    struct shmid_ds status;
    if (qemu.is_system || shmctl(id, IPC_STAT, &status) != 0)
        return;
    *segment_at(0) = (struct memory_change){address, status.shm_segsz};
    write_shared(address, SYSTEM_V, id, 0);
    write_change(MEMORY_MAPPED, address, status.shm_segsz);
}

static void detached(uint64_t address)
{
    struct memory_change *segment = segment_at(address);
    if (segment->first == address) {
        write_change(MEMORY_UNMAPPED, address, segment->second);
        segment->first = 0;
    }
}

void write_mapping(struct effect it, const uint64_t arguments[6], uint32_t heap)
{
    switch (it.kind) {
    case EFFECT_MAPS:
        mark_private(marked_address(heap, it.pointer), whole_pages(it.count), false);
        mark_private(marked_address(heap, it.pointer),
                     smaller(whole_pages(it.count), private_result), true);
        return write_change(MEMORY_MAPPED, it.pointer, it.count);
    case EFFECT_UNMAPS:
        return write_change(MEMORY_UNMAPPED, it.pointer, it.count);
    case EFFECT_REMAPS:
        copy_marks(marked_address(heap, arguments[0]), marked_address(heap, it.result),
                   smaller(arguments[1], arguments[2]));
        return remapped(arguments[0], arguments[1], it.result, arguments[2]);
    case EFFECT_FREES:
        if (!qemu.is_system) /* QEMU ignores the advice. */
            return;
        /* fall through */
    case EFFECT_DISCARDS:
        return write_change(MEMORY_DISCARDED, it.pointer, it.count);
    case EFFECT_BREAK:
        return moved_break(it.result, heap);
    case EFFECT_SHARES:
        return shared(it.result, it.size ? (int)it.pointer : -1, it.count * it.size);
    case EFFECT_ATTACHES:
        return attached(it.pointer, it.count);
    case EFFECT_DETACHES:
        return detached(it.pointer);
    default:
        return;
    }
}
