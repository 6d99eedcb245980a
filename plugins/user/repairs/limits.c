/* QEMU ignores a program that sets its limits of stack, data and address space, since they would
 * bind QEMU itself. We set them in a form that doesn't, so that the kernel still checks changes and
 * hands them on, and we apply them to the guest's memory. */
#include "repairs.h"

#define ADDED (1ull << 62)
enum { QEMUS_NEED = 512 << 10 };

/* A small stack's limit is squeezed in above what QEMU needs, and marked by being odd. */
static uint64_t for_host(int resource, uint64_t limit)
{
    if (resource == RLIMIT_STACK)
        return limit < 2 * QEMUS_NEED ? (QEMUS_NEED + limit / 2) | 1 : limit;
    return limit < ADDED ? limit + ADDED : RLIM_INFINITY;
}

static uint64_t for_guest(int resource, uint64_t limit)
{
    if (resource == RLIMIT_STACK)
        return limit & 1 && limit - QEMUS_NEED < QEMUS_NEED ? (limit - QEMUS_NEED - 1) * 2 : limit;
    return limit - ADDED < ADDED ? limit - ADDED : limit;
}

uint64_t guests_limit(int resource)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    return for_guest(resource, limit.rlim_cur);
}

void make_limits_real(bool are_real)
{
    for (const int *each = (const int[]){RLIMIT_STACK, RLIMIT_DATA, RLIMIT_AS, 0}; *each; each++) {
        struct rlimit limit;
        getrlimit(*each, &limit);
        limit.rlim_cur = are_real ? guests_limit(*each) : for_host(*each, limit.rlim_cur);
        setrlimit(*each, &limit);
    }
}

bool shares_a_memory_limit(void)
{
    struct rlimit data, all;
    getrlimit(RLIMIT_DATA, &data);
    getrlimit(RLIMIT_AS, &all);
    return smaller(data.rlim_cur, all.rlim_cur) < ADDED;
}

bool correct_limit(FILE *copy, const char *line)
{
    enum { NAME_WIDTH = 26, LIMIT_WIDTH = 21 };
    static const char *const NAMES[] = {
        [RLIMIT_DATA] = "Max data ", [RLIMIT_STACK] = "Max stack ", [RLIMIT_AS] = "Max address "};
    for (int resource = 0; resource <= RLIMIT_AS; resource++) {
        if (!NAMES[resource] || strncmp(line, NAMES[resource], strlen(NAMES[resource])) ||
            strlen(line) < NAME_WIDTH + 2 * LIMIT_WIDTH)
            continue;
        fprintf(copy, "%.*s", NAME_WIDTH, line);
        const char *at = line + NAME_WIDTH;
        for (int i = 0; i < 2; i++, at += LIMIT_WIDTH)
            if (*at == 'u')
                fprintf(copy, "%.*s", LIMIT_WIDTH, at);
            else
                fprintf(copy, "%-*lu", LIMIT_WIDTH, for_guest(resource, number_after("", at, 0)));
        fputs(at, copy);
        return true;
    }
    return false;
}

/* A guest's pair of limits, of `size` bytes each. */
static bool read_pair(uint64_t address, size_t size, uint64_t pair[2])
{
    if (guest_read(address, pair, 2 * size) < 2 * size)
        return false;
    for (int i = 0; i < 2; i++) {
        uint64_t limit = guest_number(address + i * size, size);
        pair[i] = size == 4 && limit == UINT32_MAX ? RLIM_INFINITY : limit;
    }
    return true;
}

static bool put_limit(uint64_t address, uint64_t limit, size_t size)
{
    return guest_put(address, size == 4 ? smaller(limit, UINT32_MAX) : limit, size);
}

static int exchange(pid_t pid, int resource, uint64_t new, uint64_t old, size_t size)
{
    uint64_t pair[2];
    struct rlimit was;
    if (prlimit(pid, resource, NULL, &was))
        return -errno;
    if (new && !read_pair(new, size, pair))
        return -EFAULT;
    if (new) {
        struct rlimit wanted = {for_host(resource, pair[0]), for_host(resource, pair[1])};
        /* A hard limit from outside the run is real, and may leave no room to add anything. */
        bool is_real = pair[1] <= was.rlim_max && wanted.rlim_max > was.rlim_max &&
                       for_guest(resource, was.rlim_max) == was.rlim_max;
        if (!is_real && prlimit(pid, resource, &wanted, NULL))
            return -errno;
    }
    bool is_told = !old || (put_limit(old, for_guest(resource, was.rlim_cur), size) &&
                            put_limit(old + size, for_guest(resource, was.rlim_max), size));
    return is_told ? 0 : -EFAULT;
}

static void answer(struct call *call, pid_t pid, int resource, uint64_t new, uint64_t old,
                   size_t size)
{
    if (resource != RLIMIT_STACK && resource != RLIMIT_DATA && resource != RLIMIT_AS)
        return;
    skip_call(call, exchange(pid, resource, new, old, size));
    if (resource != RLIMIT_DATA && new)
        fit_stack(call);
}

static void before_limit(struct call *call)
{
    const uint64_t *given = call->arguments;
    if (is_call_of(call, "prlimit64"))
        answer(call, given[0], given[1], given[2], given[3], sizeof(uint64_t));
    else if (is_call_of(call, "setrlimit"))
        answer(call, 0, given[0], given[1], 0, guest->word_size);
    else
        answer(call, 0, given[0], 0, given[1], guest->word_size);
}

static bool counts(int resource, enum range_kind kind)
{
    return resource == RLIMIT_DATA ? kind == RANGE_DATA : kind && kind != RANGE_STACK;
}

static bool would_exceed(int resource, struct range asked)
{
    uint64_t limit = counts(resource, asked.kind) ? guests_limit(resource) : RLIM_INFINITY;
    if (limit == RLIM_INFINITY)
        return false;
    uint64_t used = resource == RLIMIT_AS ? stack_in_use() : 0, added = asked.end - asked.start;
    for (struct range each = range_from(0); each.kind; each = range_from(each.end)) {
        if (!counts(resource, each.kind))
            continue;
        used += each.end - each.start;
        if (asked.start && each.start < asked.end && asked.start < each.end)
            added -= smaller(each.end, asked.end) -
                     (each.start > asked.start ? each.start : asked.start);
    }
    return added && used + added > limit;
}

static void before_mapping(struct call *call)
{
    struct range asked = range_asked_for(call);
    if (!would_exceed(RLIMIT_AS, asked) && !would_exceed(RLIMIT_DATA, asked))
        return;
    if (is_call_of(call, "brk"))
        call->arguments[0] = 0; /* It fails by giving the old end. */
    else
        skip_call(call, -ENOMEM);
}

void repair_limits(void)
{
    intercept("prlimit64 setrlimit getrlimit ugetrlimit", before_limit, NULL);
    intercept(MAPPING_SYSCALLS, before_mapping, NULL);
}
