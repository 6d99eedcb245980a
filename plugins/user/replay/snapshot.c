/* Answers OP_SAVE with a script that makes a new process just like this one. */
#include "replay.h"

enum { PIECE = 1 << 16, LOOKED_AT_ONCE = 1 << 14 };
#define MOST_MAPPED (64ull << 30) /* Each page is looked at. */

enum { MAPS_WIPED = 1 << 16 }; /* by a fork */

static struct mapping {
    uint64_t start, end, object;
    uint64_t bias; /* from an address to its offset */
    uint32_t flags;
} *mappings; /* in order */
static size_t count, room;

/* ---- What is mapped ---- */

static void insert(size_t at, struct mapping it)
{
    if (count == room)
        mappings = realloc(mappings, (room = 2 * room + 64) * sizeof it);
    memmove(mappings + at + 1, mappings + at, (count++ - at) * sizeof it);
    mappings[at] = it;
}

/* Gives the first mapping from the address on, having cut any that lay across it. */
static size_t split_at(uint64_t address)
{
    size_t low = 0;
    for (size_t high = count; low < high;)
        if (mappings[(low + high) / 2].end <= address)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    if (low == count || mappings[low].start >= address)
        return low;
    insert(low, mappings[low]);
    mappings[low].end = mappings[low + 1].start = address;
    return low + 1;
}

static size_t clear(uint64_t start, uint64_t size)
{
    size_t first = split_at(start), end = split_at(start + size);
    memmove(mappings + first, mappings + end, (count - end) * sizeof *mappings);
    count -= end - first;
    return first;
}

static void change_flags(const struct op *op, uint32_t which, uint32_t flags)
{
    for (size_t at = split_at(op->address), end = split_at(op->address + op->size); at < end; at++)
        mappings[at].flags = (mappings[at].flags & ~which) | flags;
}

/* Linux moves only what lies in one mapping. */
static void move(const struct op *op)
{
    size_t at = split_at(op->object);
    if (at == count)
        return;
    struct mapping it = mappings[at];
    clear(op->object, op->offset);
    insert(clear(op->address, op->size),
           (struct mapping){op->address, op->address + op->size, it.object,
                            it.bias + op->object - op->address, it.flags | MAPS_USABLE});
}

void note_mapping(const struct op *op)
{
    if (op->address + op->size <= op->address)
        return;
    switch (op->kind ^ OP_FLAG) {
    case OP_MAP:
        return insert(clear(op->address, op->size),
                      (struct mapping){op->address, op->address + op->size, op->object,
                                       op->offset - op->address, op->flags});
    case OP_UNMAP:
        clear(op->address, op->size);
        return;
    case OP_PROTECT:
        return change_flags(op, MAPS_USABLE, op->flags);
    case OP_MOVE:
        return move(op);
    case OP_ADVISE:
        if (op->flags == MADV_WIPEONFORK || op->flags == MADV_KEEPONFORK)
            change_flags(op, MAPS_WIPED, op->flags == MADV_WIPEONFORK ? MAPS_WIPED : 0);
    }
}

void advise_wiped(int advice)
{
    for (const struct mapping *each = mappings; each < mappings + count; each++)
        if (each->flags & MAPS_WIPED)
            madvise(host_address(each->start), each->end - each->start, advice);
}

/* ---- The script ---- */

void save_op(struct op op, const void *bytes)
{
    static uint8_t whole[sizeof op + PIECE];
    op.kind |= OP_FLAG;
    memcpy(whole, &op, sizeof op);
    if (op.bytes)
        memcpy(whole + sizeof op, bytes, op.bytes);
    answer((struct op){OP_SAVED, .bytes = sizeof op + op.bytes}, whole);
}

static void save_bytes(const struct mapping *it, uint64_t start, uint64_t end)
{
    if (start == end)
        return;
    struct op protect = {OP_PROTECT, 0, MAPS_USABLE, start, end - start, 0, 0};
    if (!(it->flags & MAPS_USABLE))
        save_op(protect, NULL);
    save_op((struct op){OP_WRITE, end - start, .address = start}, host_address(start));
    protect.flags = 0;
    if (!(it->flags & MAPS_USABLE))
        save_op(protect, NULL);
}

/* The pages that differ from the file, or else from zeros. */
static bool save_pages(const struct mapping *it, const uint8_t *file)
{
    static const uint8_t zeros[PAGE];
    uint8_t is_there[LOOKED_AT_ONCE];
    uint64_t first = it->start;
    for (uint64_t at = it->start; at < it->end; at += PAGE) {
        size_t index = (at - it->start) / PAGE % sizeof is_there;
        if (!index &&
            mincore(host_address(at), smaller(it->end - at, sizeof is_there * PAGE), is_there))
            return false;
        bool differs = is_there[index] & 1 &&
                       memcmp(host_address(at), file ? file + (at - it->start) : zeros, PAGE);
        if (!differs || at - first == PIECE) {
            save_bytes(it, first, at);
            first = differs ? at : at + PAGE;
        }
    }
    save_bytes(it, first, it->end);
    return true;
}

static bool save_mapping(const struct mapping *it)
{
    uint64_t size = it->end - it->start, offset = it->start + it->bias;
    save_op((struct op){OP_MAP, 0, it->flags & ~MAPS_WIPED, it->start, size, it->object, offset},
            NULL);
    if (it->flags & MAPS_WIPED)
        save_op((struct op){OP_ADVISE, 0, MADV_WIPEONFORK, it->start, size, 0, 0}, NULL);
    if (it->flags & MAPS_SHARED)
        return true;
    uint8_t *file = it->flags & MAPS_FILE
                        ? mmap(NULL, size, PROT_READ, MAP_SHARED, files_pool, it->object + offset)
                        : NULL;
    bool is_hidden = !(it->flags & MAPS_USABLE);
    bool is_saved = file != MAP_FAILED &&
                    !(is_hidden && mprotect(host_address(it->start), size, PROT_READ)) &&
                    save_pages(it, file);
    if (is_hidden)
        mprotect(host_address(it->start), size, PROT_NONE);
    if (file && file != MAP_FAILED)
        munmap(file, size);
    return is_saved;
}

/* QEMU keeps Arm's memory tags where we can't read them. */
void save_process(void)
{
    uint64_t mapped = 0;
    bool is_whole = getpagesize() == PAGE;
    for (const struct mapping *each = mappings; each < mappings + count; each++)
        is_whole &= (mapped += each->end - each->start) < MOST_MAPPED && !(each->flags & MAPS_TAGGED);
    for (const struct mapping *each = mappings; each < mappings + count && is_whole; each++)
        is_whole = save_mapping(each);
    save_threads();
    answer((struct op){OP_SAVE, .flags = is_whole, .object = syscall(SYS_getpid)}, NULL);
}
