/* Which addresses are the guest's. The host's own list mixes them with QEMU's. */
#include "repairs.h"

/* In order, and with neighbours of one kind joined. */
static struct range *ranges;
static size_t count, capacity;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t heap_end;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static size_t first_ending_after(uint64_t address)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

struct range range_from(uint64_t address)
{
    lock();
    size_t at = first_ending_after(address);
    struct range found = at < count ? ranges[at] : (struct range){0};
    unlock();
    found.start = found.start < address ? address : found.start;
    return found;
}

static void append(struct range *pieces, size_t *used, struct range piece)
{
    struct range *last = *used ? &pieces[*used - 1] : NULL;
    if (!piece.kind || piece.start >= piece.end)
        return;
    if (last && last->end == piece.start && last->kind == piece.kind)
        last->end = piece.end;
    else
        pieces[(*used)++] = piece;
}

void set_range(struct range new)
{
    if (new.start >= new.end)
        return;
    lock();
    size_t first = first_ending_after(new.start ? new.start - 1 : 0), end = first, used = 0;
    while (end < count && ranges[end].start <= new.end)
        end++;
    struct range pieces[3];
    if (first < end)
        append(pieces, &used, (struct range){ranges[first].start, new.start, ranges[first].kind});
    append(pieces, &used, new);
    if (first < end)
        append(pieces, &used, (struct range){new.end, ranges[end - 1].end, ranges[end - 1].kind});
    if (count + used > capacity)
        ranges = realloc(ranges, (capacity = 2 * (count + used)) * sizeof *ranges);
    memmove(ranges + first + used, ranges + end, (count - end) * sizeof *ranges);
    memcpy(ranges + first, pieces, used * sizeof *ranges);
    count += used - (end - first);
    unlock();
}

static enum range_kind kind_of_mapping(uint64_t protection, uint64_t flags)
{
    return flags & MAP_SHARED        ? RANGE_SHARED
           : protection & PROT_WRITE ? RANGE_DATA
                                     : RANGE_READ_ONLY;
}

enum range_kind kind_at(uint64_t address)
{
    struct range found = range_from(address);
    return found.start == address ? found.kind : RANGE_UNMAPPED;
}

struct range range_of(uint64_t start, uint64_t size, enum range_kind kind)
{
    return (struct range){start, start + whole_host_pages(size), kind};
}

static void read_arguments(const struct call *call, uint64_t given[4])
{
    memcpy(given, call->arguments, 4 * sizeof *given);
    for (int i = 0; i < 4 && rule_for(call->number)->role == ROLE_MMAP_INDIRECT; i++)
        read_guest_word(call->arguments[0], i, &given[i]);
}

struct range range_asked_for(const struct call *call)
{
    uint64_t given[4];
    read_arguments(call, given);
    if (is_call_of(call, "brk"))
        return range_of(heap_end, heap_end && given[0] > heap_end ? given[0] - heap_end : 0,
                        RANGE_DATA);
    if (is_call_of(call, "mremap"))
        return range_of(given[0], given[2], kind_at(given[0]));
    if (is_call_of(call, "mprotect")) {
        enum range_kind old = kind_at(given[0]);
        bool may_change = old == RANGE_READ_ONLY || old == RANGE_DATA;
        return range_of(given[0], may_change ? given[1] : 0, kind_of_mapping(given[2], 0));
    }
    return range_of(given[3] & MAP_FIXED ? given[0] : 0, given[1],
                    kind_of_mapping(given[2], given[3]));
}

/* Beforehand, since another thread may get these addresses as soon as they are free. */
static void before_unmapping(struct call *call)
{
    if (call->arguments[0] % PAGE == 0)
        set_range(range_of(call->arguments[0], call->arguments[1], RANGE_UNMAPPED));
}

/* QEMU 7.2 takes this flag for a hint, and maps elsewhere. */
static void refuse_replacing(struct call *call)
{
    uint64_t given[4];
    read_arguments(call, given);
    struct range next = given[3] & MAP_FIXED_NOREPLACE ? range_from(given[0]) : (struct range){0};
    if (next.kind && given[0] % PAGE == 0 && next.start - given[0] < given[1])
        skip_call(call, -EEXIST);
}

static THREAD_LOCAL struct range asked;

static void before_mapping(struct call *call)
{
    asked = range_asked_for(call);
    if (is_call_of(call, "mremap") && asked.kind)
        before_unmapping(call);
}

static void after_mapping(struct call *call)
{
    uint64_t result = guest_unsigned(call->result);
    if (call->is_skipped)
        return;
    if (is_call_of(call, "brk")) {
        uint64_t old = heap_end ?: whole_host_pages(result);
        heap_end = whole_host_pages(result);
        set_range(heap_end > old ? (struct range){old, heap_end, RANGE_DATA}
                                 : (struct range){heap_end, old, RANGE_UNMAPPED});
    } else if (!is_error(call->result)) {
        set_range(range_of(is_call_of(call, "mprotect") ? asked.start : result,
                           asked.end - asked.start, asked.kind));
    } else if (is_call_of(call, "mremap") && asked.kind && asked.start % PAGE == 0) {
        set_range(range_of(asked.start, call->arguments[1], asked.kind));
    }
}

void track_ranges(void)
{
    intercept("mmap mmap2", refuse_replacing, NULL);
    intercept(MAPPING_SYSCALLS, before_mapping, after_mapping);
    intercept("munmap", before_unmapping, NULL);
    pthread_atfork(lock, unlock, unlock);
}
