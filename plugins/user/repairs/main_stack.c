/* Linux lets the main stack grow up to RLIMIT_STACK, whenever that was set. QEMU maps one of a
 * fixed size: 8 MB, or a larger and finite limit. We keep room beneath it, and have QEMU map the
 * difference anew. */
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/captures.h"
#include "guest_ranges.h"
#include "qemu/guest_memory.h"
#include "qemu/registers.h"
#include "repairs.h"
#include "stream.h"

enum { QEMUS_SIZE = 8 << 20, ALWAYS_GROWN = 128 << 10, GAP = 1 << 20 };

static uint64_t first_size, room;
static char *host_start;
static struct range stack;
static uint64_t lowest; /* the room's start */
static bool has_first_size = true;

/* QEMU 7.2 hands out a 32-bit guest's addresses downwards, so the loader would come next. */
static void skip_room(void)
{
    uint32_t *next = dlsym(RTLD_DEFAULT, "mmap_next_start");
    uintptr_t *base = dlsym(RTLD_DEFAULT, "guest_base");
    if (guest->word_size == 4 && next && base && *base + *next == (uintptr_t)host_start &&
        *next > 2 * room)
        *next -= room;
}

void *map_for_qemu(void *start, size_t size, int protection, int flags, int file, off_t offset)
{
    /* The stack is the first mapping of its size, give or take a guard. */
    if (host_start || !(flags & MAP_ANONYMOUS) || size - first_size - 1 >= 2u * getpagesize())
        return mmap(start, size, protection, flags, file, offset);
    if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
        char *found = mmap(start, room + size, PROT_NONE, flags | MAP_NORESERVE, -1, 0);
        room = found == MAP_FAILED ? 0 : room;
        start = room ? found + room : start;
        flags |= room ? MAP_FIXED : 0;
    }
    start = mmap(start, size, protection, flags | MAP_NORESERVE, -1, 0);
    if (protection != PROT_NONE) { /* or QEMU was only looking for a place */
        host_start = start;
        skip_room();
    }
    return start;
}

void find_main_stack(void)
{
    uint64_t guard = (uintptr_t)host_start - guest_base, start = guard + getpagesize();
    if (registers_near_sp(0) - start < first_size) {
        stack = (struct range){start, start + whole_pages(first_size), RANGE_STACK};
        lowest = guard - smaller(room, guard);
        set_range((struct range){guard, start, RANGE_UNMAPPED});
        set_range(stack);
    }
}

static uint64_t wanted_start(void)
{
    uint64_t floor = lowest + GAP;
    for (struct range each = range_from(lowest); each.kind && each.end <= stack.start;
         each = range_from(each.end))
        floor = each.end + GAP;
    uint64_t size = smaller(guests_limit(RLIMIT_STACK), stack.end - smaller(floor, stack.start));
    /* What is in use stays, and only the thread that is on this stack knows how much that is. */
    uint64_t sp = registers_near_sp(0);
    bool is_on_it = sp - stack.start < stack.end - stack.start;
    uint64_t in_use = is_on_it ? smaller(sp, stack.end - ALWAYS_GROWN) : stack.start;
    return stack.end - whole_pages(stack.end - smaller(stack.end - size, in_use));
}

bool fit_stack(struct call *call)
{
    uint64_t old = stack.start, new = stack.kind ? wanted_start() : old;
    if (new == old)
        return false;
    struct range change = new < old ? (struct range){new, old, RANGE_STACK}
                                    : (struct range){old, new, RANGE_UNMAPPED};
    set_range(change);
    stack.start = new;
    /* After mprotect, newer QEMUs list the stack as two mappings, and glibc sees only one. */
    int64_t number = syscall_number(guest->word_size == 4 ? "mmap2" : "mmap");
    bool takes_registers = rule_for(number)->role != ROLE_MMAP_INDIRECT;
    call->number = takes_registers ? number : syscall_number("mprotect");
    uint64_t arguments[6] = {change.start, change.end - change.start,
                             change.kind ? PROT_READ | PROT_WRITE : PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1};
    memcpy(call->arguments, arguments, sizeof arguments);
    return true;
}

uint64_t size_of_outgrown_stack(void)
{
    uint64_t size = stack.end - stack.start;
    bool is_at_end = registers_near_sp(0) - (stack.start - GAP) < GAP + PAGE;
    return stack.kind && is_at_end && size < guests_limit(RLIMIT_STACK) ? size : 0;
}

static void before_any_syscall(struct call *call)
{
    if (has_first_size) {
        has_first_size = false;
        call->is_extra = fit_stack(call);
    }
}

void repair_main_stack(void)
{
    uint64_t limit = guests_limit(RLIMIT_STACK),
             largest = guest->word_size == 4 ? INT32_MAX : INT64_MAX;
    first_size = limit > QEMUS_SIZE && limit <= largest ? limit : QEMUS_SIZE;
    /* A 32-bit guest has few addresses to spare. */
    room = guest->word_size == 8 ? 4ull << 30 : limit == RLIM_INFINITY ? 256 << 20 : 64 << 20;
    if (limit != first_size)
        intercept(NULL, before_any_syscall, NULL);
}
