/* Changes the process's mappings. QEMU makes each as anonymous memory, so that it knows of it, and
 * we put any file beneath. What is unmapped stays reserved, or QEMU might take it for itself. */
#include <linux/falloc.h>

#include "replay.h"

enum { RESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, PROT_TAGGED = 0x20 };

int files_pool, shared_pool; /* The controller has made each object an offset in one of them. */

static struct op pending;
static struct memory_change *spans, *spans_end; /* in order, each with its start and its end */

/* For a 32-bit guest, QEMU reserves all addresses itself. */
void reserve_addresses(const struct op *op)
{
    spans = memcpy(malloc(op->bytes), op + 1, op->bytes);
    spans_end = spans + op->bytes / sizeof *spans;
    if (guest->word_size == 4)
        return;
    for (const struct memory_change *each = spans; each < spans_end; each++)
        if (mmap((void *)each->first, each->second - each->first, PROT_NONE,
                 RESERVED | MAP_FIXED_NOREPLACE, -1, 0) != (void *)each->first)
            fail(FAILURE_ADDRESSES, errno, each->first);
}

/* The first part of a range that lies in a span. */
static struct memory_change claimed_part(uint64_t start, uint64_t end)
{
    const struct memory_change *span = spans;
    while (span < spans_end && span->second <= start)
        span++;
    if (span == spans_end)
        return (struct memory_change){0, 0};
    return (struct memory_change){span->first > start ? span->first : start,
                                  smaller(span->second, end)};
}

static void check(bool has_worked, int error)
{
    if (!has_worked)
        fail(FAILURE_MAPPING, error, pending.address);
}

static void after_call(int64_t result)
{
    check(!is_error(result), -result);
}

static int protection_for(uint32_t flags)
{
    return (flags & MAPS_USABLE ? PROT_READ | PROT_WRITE | PROT_EXEC : PROT_NONE) |
           (flags & MAPS_TAGGED ? PROT_TAGGED : 0);
}

static void map(uint64_t start, uint64_t size, uint32_t flags, void (*then)(int64_t))
{
    uint64_t arguments[6] = {start, size, protection_for(flags), RESERVED | MAP_FIXED, -1};
    make_syscall(guest->word_size == 4 ? "mmap2" : "mmap", arguments, then);
}

static void clear_shared(uint64_t offset, uint64_t size)
{
    check(!fallocate(shared_pool, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size), errno);
}

static void put_file_beneath(int64_t result)
{
    after_call(result);
    bool is_shared = pending.flags & MAPS_SHARED;
    if (is_shared)
        clear_shared(pending.object + pending.offset, pending.size);
    if (is_shared || pending.flags & MAPS_FILE)
        check(mmap(host_address(pending.address), pending.size,
                   pending.flags & MAPS_USABLE ? PROT_READ | PROT_WRITE : PROT_NONE,
                   (is_shared ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED | MAP_NORESERVE,
                   is_shared ? shared_pool : files_pool,
                   pending.object + pending.offset) != MAP_FAILED, errno);
}

/* ---- mremap. The host takes one of its mappings at a time, and code pages divide those ---- */

static void move_pages(int64_t result)
{
    after_call(result);
    char *from = host_address(pending.object), *to = host_address(pending.address);
    uint64_t old_size = pending.offset, kept = smaller(old_size, pending.size);
    if (from == to) {
        munmap(from + kept, pending.size - kept);
        check(mremap(from + kept - PAGE, PAGE, pending.size - kept + PAGE, 0) != MAP_FAILED, errno);
        return;
    }
    enum { MOVES = MREMAP_MAYMOVE | MREMAP_FIXED };
    if (mremap(from, kept, pending.size, MOVES, to) == MAP_FAILED)
        for (uint64_t at = 0; at < kept; at += PAGE)
            check(mremap(from + at, PAGE, at + PAGE < kept ? PAGE : pending.size - at, MOVES,
                         to + at) != MAP_FAILED, errno);
    mprotect(to, pending.size, PROT_READ | PROT_WRITE);
    if (old_size)
        map(pending.object, old_size, 0, after_call);
}

static void move(void)
{
    uint64_t start = pending.address, size = pending.size, old_size = pending.offset;
    if (start != pending.object)
        map(start, size, pending.flags, move_pages);
    else if (size > old_size)
        map(start + old_size, size - old_size, pending.flags, move_pages);
    else if (size < old_size)
        map(start + size, old_size - size, 0, after_call);
}

/* A program may unmap more than it ever had, and QEMU or the stub may lie there. */
static void unmap_claimed(UNUSED int64_t result)
{
    struct memory_change part = claimed_part(pending.address, pending.address + pending.size);
    if (part.first < part.second) {
        pending.size -= part.second - pending.address;
        pending.address = part.second;
        map(part.first, part.second - part.first, 0, unmap_claimed);
    }
}

void change_mappings(const struct op *op)
{
    pending = *op;
    switch (op->kind ^ OP_FLAG) {
    case OP_MAP:
        return map(op->address, op->size, op->flags, put_file_beneath);
    case OP_UNMAP:
        return unmap_claimed(0);
    case OP_PROTECT:
        return make_syscall("mprotect",
                            (uint64_t[6]){op->address, op->size, protection_for(op->flags)},
                            after_call);
    case OP_MOVE:
        return move();
    }
}

void change_shared(const struct op *op)
{
    pending = *op;
    if (op->kind == (OP_FLAG | OP_SHARED_CLEAR))
        clear_shared(op->object + op->offset, op->size);
    else
        check(pwrite(shared_pool, op + 1, op->bytes, op->object + op->offset) == op->bytes, errno);
}
