/* Linux lets the main stack grow up to RLIMIT_STACK, whenever that was set. QEMU maps one of a
 * fixed size: 8 MB, or a larger and finite limit. We keep room beneath it, and have QEMU map the
 * difference anew. */
#include "repairs.h"

enum { ALWAYS_GROWN = 128 << 10, GAP = 1 << 20 };

static uint64_t first_size;
static struct range stack;
static uint64_t lowest; /* the room's start */
static uint64_t guard;  /* the start of what is mapped only so that nothing else will be */
static bool has_first_size = true;

/* Linux has no mapping beneath the stack. */
static bool is_guard(uint64_t address)
{
    return address >= guard && address < stack.start && !kind_at(address);
}

bool find_main_stack(void)
{
    uint64_t start;
    if (!find_first_stack(&start, &lowest))
        return false;
    stack = (struct range){start, start + whole_host_pages(first_size), RANGE_STACK};
    guard = start - getpagesize();
    set_range((struct range){guard, start, RANGE_UNMAPPED});
    set_range(stack);
    hide_mappings(is_guard);
    return true;
}

/* The stack can't grow past the limit on all addresses either. */
static uint64_t largest_size(void)
{
    return smaller(guests_limit(RLIMIT_STACK), guests_limit(RLIMIT_AS));
}

/* Only the thread that is on this stack knows more than the least. */
uint64_t stack_in_use(void)
{
    uint64_t depth = stack.end - guest_sp();
    return depth > ALWAYS_GROWN && depth <= stack.end - stack.start ? depth : ALWAYS_GROWN;
}

static uint64_t wanted_start(void)
{
    uint64_t floor = lowest + GAP;
    for (struct range each = range_from(lowest); each.kind && each.end <= stack.start;
         each = range_from(each.end))
        floor = each.end + GAP;
    uint64_t size = smaller(largest_size(), stack.end - smaller(floor, stack.start));
    /* What is in use stays, and only the thread that is on this stack knows how much that is. */
    uint64_t sp = guest_sp();
    bool is_on_it = sp - stack.start < stack.end - stack.start;
    uint64_t in_use = is_on_it ? smaller(sp, stack.end - ALWAYS_GROWN) : stack.start;
    return stack.end - whole_host_pages(stack.end - smaller(stack.end - size, in_use));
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
    guard = smaller(guard, new);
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
    bool is_at_end = guest_sp() - (stack.start - GAP) < GAP + PAGE;
    return stack.kind && is_at_end && size < largest_size() ? size : 0;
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
    uint64_t limit = guests_limit(RLIMIT_STACK);
    /* A 32-bit guest has few addresses to spare. */
    uint64_t megabytes = guest->word_size == 8 ? 4096 : limit == RLIM_INFINITY ? 256 : 64;
    first_size = keep_room_below_stack(megabytes << 20, limit);
    if (largest_size() != first_size)
        intercept(NULL, before_any_syscall, NULL);
}
