/* Records the syscalls that give a range of memory other contents, or take it away. */
#include <linux/ioctl.h>
#include <sys/shm.h>
#include <sys/sysmacros.h>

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
    if ((record_accesses || keeps_inputs) && old && end > old)
        write_change(MEMORY_DISCARDED, old, end - old);
    heap->end = end, heap->owner = owner;
    write_change(MEMORY_BREAK, end, 0);
}

/* Scatters all files over one range of numbers, so thinly that no two overlap. */
static uint64_t first_byte_of(uint64_t device, uint64_t inode)
{
    uint64_t start = (device * 0x9e3779b97f4a7c15ull + inode) * 0xbf58476d1ce4e5b9ull;
    return (start >> 3 & -(uint64_t)PAGE) | (device == (uint64_t)ANONYMOUS ? 0 : SHARED_BY_NAME);
}

static void write_pair(enum memory_change_kind kind, uint64_t first, uint64_t second)
{
    struct memory_change change = {first, second};
    if (record_accesses || keeps_inputs)
        write_event(REC_MEMORY, kind, &change, sizeof change);
}

static void write_shared(uint64_t address, uint64_t device, uint64_t inode, uint64_t offset)
{
    write_pair(MEMORY_SHARED, address, first_byte_of(device, inode) + offset);
}

/* 0 for anything but a file, and wherever nobody asks. */
static uint64_t file_number(int descriptor)
{
    struct stat file;
    bool is_file =
        record_accesses && !qemu.is_system && fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode);
    return is_file ? first_byte_of(file.st_dev, file.st_ino) : 0;
}

static void wrote_file(int descriptor, bool may_go_on)
{
    uint64_t file = file_number(descriptor);
    if (file && (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY)
        write_pair(MEMORY_FILE_WRITTEN, file, may_go_on);
}

static void copied(uint64_t address, uint64_t file)
{
    if (file)
        write_pair(MEMORY_COPIED, address, file);
}

/* The table knows all commands of terminals, and of the devices that are only memory. */
static void lent(int descriptor, uint32_t command)
{
    enum { MEMORY_DEVICES = 1 };
    struct stat device;
    if (!record_accesses || qemu.is_system || _IOC_TYPE(command) == 'T' ||
        fstat(descriptor, &device) != 0)
        return;
    if (S_ISBLK(device.st_mode) ||
        (S_ISCHR(device.st_mode) && major(device.st_rdev) != MEMORY_DEVICES))
        write_pair(MEMORY_LENT, command, 0);
}

static void shared(uint64_t address, int descriptor, uint64_t offset)
{
    struct stat status;
    wrote_file(descriptor, true);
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
    case EFFECT_COPIES:
        return copied(it.result, file_number(it.pointer));
    case EFFECT_WRITES_FILE:
        return wrote_file(it.pointer, false);
    case EFFECT_LENDS:
        return lent(it.pointer, it.count);
    default:
        return;
    }
}
