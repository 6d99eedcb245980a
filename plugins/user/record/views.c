/* Logs memory that changes with the file or the shared object behind it. The turn guards the list
 * of such mappings. */
#include "record.h"

static struct view *views;
static size_t count, capacity;

#define FOR_EACH_VIEW(each) for (struct view *each = views; each < views + count; each++)

static void append(struct view view)
{
    if (count == capacity)
        views = realloc(views, (capacity = 2 * count + 1) * sizeof *views);
    views[count++] = view;
}

static struct view part_of(struct view view, uint64_t start, uint64_t end)
{
    return (struct view){start, end - start, view.object, view.offset + start - view.start,
                         view.kind};
}

void forget_views(uint64_t start, uint64_t size)
{
    for (size_t i = count; i--;) {
        struct view it = views[i];
        if (it.start >= start + size || it.start + it.size <= start)
            continue;
        views[i] = views[--count];
        if (it.start < start)
            append(part_of(it, it.start, start));
        if (it.start + it.size > start + size)
            append(part_of(it, start + size, it.start + it.size));
    }
}

void add_view(struct view view)
{
    view.size = whole_pages(view.size);
    forget_views(view.start, view.size);
    append(view);
}

struct view view_from(uint64_t address)
{
    FOR_EACH_VIEW(each)
        if (address - each->start < each->size)
            return part_of(*each, address, each->start + each->size);
    return (struct view){0};
}

/* Logs the part of a view that a range covers, if the view starts at `origin`. */
static void for_overlap(const struct view *view, uint64_t origin, uint64_t start, uint64_t size,
                        void (*log)(uint64_t address, uint64_t size))
{
    uint64_t first = start > origin ? start : origin;
    uint64_t end = smaller(start + size, origin + view->size);
    if (first < end)
        log(view->start + first - origin, end - first);
}

/* ---- Private ones ---- */

void log_discarded_views(uint64_t start, uint64_t size)
{
    FOR_EACH_VIEW(each)
        if (each->kind == VIEW_LOGGED)
            for_overlap(each, each->start, start, size, log_over_zeros);
}

bool has_private_view(uint64_t object)
{
    FOR_EACH_VIEW(each)
        if (each->object == object && each->kind != VIEW_SHARED)
            return true;
    return false;
}

void log_private_views(uint64_t object, uint64_t offset, uint64_t size)
{
    FOR_EACH_VIEW(each)
        if (each->object == object && each->kind != VIEW_SHARED)
            for_overlap(each, each->offset, offset, size, log_memory);
}

/* ---- Shared ones ----
 *
 * A process that is killed may leave a block half done, and the kernel marks the robust mutexes
 * that a dead one held. Nobody has logged that, so each survivor logs all that it shares. */

static _Atomic uint32_t *entry_of_sharer(uint32_t pid)
{
    return &arena->living_sharers[pid % LIVING_SHARERS];
}

void note_sharer(bool is_living)
{
    *entry_of_sharer(getpid()) = is_living ? getpid() : 0;
}

void note_reaped_child(uint32_t pid)
{
    if (is_sharing() && pid && atomic_compare_exchange_strong(entry_of_sharer(pid), &pid, 0))
        arena->sudden_deaths++;
    log_after_deaths();
}

void log_after_deaths(void)
{
    static uint32_t known;
    uint32_t deaths = arena->sudden_deaths;
    if (deaths != known)
        FOR_EACH_VIEW(each)
            if (each->kind == VIEW_SHARED)
                for_touched_pages(each->start, each->size, log_memory);
    known = deaths;
}
