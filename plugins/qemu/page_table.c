/* QEMU 7.2 keeps a descriptor of 24 bytes for each page of the guest, and visits each in every
 * mapping. Sanitizers and some runtimes reserve terabytes, which would take all the host's memory.
 *
 * So we replace the four functions through which QEMU sets and reads the pages' flags. Ours use
 * QEMU's descriptors up to a budget. Past it, a large part of the address space whose pages all
 * have the same flags is one entry in a tree, until it is divided or holds code. */
#include "private.h"

/* ---- QEMU 7.2's side ---- */

enum {
    READ = 0x1,
    WRITE = 0x2, /* cleared while the page holds translated code */
    EXECUTE = 0x4,
    VALID = 0x8,
    GUEST_MAY_WRITE = 0x10,
    NEW_MAPPING = 0x40,
    TAGGED = 0x400,
    AS_ON_HOST = 0x800,
    LASTING = 0x80 | TAGGED | AS_ON_HOST, /* outlast an mprotect */
};

struct descriptor {
    uintptr_t translations;
    _Atomic unsigned long flags;
    void *tags;
};

static struct descriptor *(*find_descriptor)(uint64_t page, bool allocate);
static void (*drop_translations)(uint64_t start, uint64_t end);
static int (*unprotect)(uint64_t address, uintptr_t host_pc);
static void (*lock_mappings)(void), (*unlock_mappings)(void);

/* ---- The tree. Only who holds QEMU's lock writes to it, and nothing in it is ever freed ---- */

enum { PAGE_BITS = 12, LEAF_BITS = 10, BRANCH_BITS = 14, ROOT_BITS = 64 - PAGE_BITS };
enum { LEAF_PAGES = 1 << LEAF_BITS, BRANCHES = 1 << BRANCH_BITS, FLAGS_END = 1 << 16 };
enum { BUDGET_LEAVES = 1024 }; /* 4 GiB of the guest's addresses, in 24 MiB */
enum { LARGE_BYTES = 1 << 26 };

/* The flags of all its pages; or the address of its branches, or of a leaf of descriptors. */
typedef _Atomic uintptr_t node;

static node root;
static uint64_t leaves;

struct change {
    uint64_t first, end; /* pages */
    unsigned long kept, added;
    bool wants_descriptors;
};

static uintptr_t divide(uintptr_t flags, uint64_t first, int bits)
{
    if (bits == LEAF_BITS) {
        struct descriptor *leaf = find_descriptor(first, true);
        for (int i = 0; flags && i < LEAF_PAGES; i++)
            PUBLISH(leaf[i].flags, flags);
        leaves++;
        return (uintptr_t)leaf;
    }
    node *branches = calloc(BRANCHES, sizeof *branches);
    if (!branches)
        abort();
    for (int i = 0; flags && i < BRANCHES; i++)
        PUBLISH(branches[i], flags);
    return (uintptr_t)branches;
}

static void change_leaf(struct descriptor *leaf, uint64_t first, uint64_t end,
                        const struct change *change)
{
    bool is_stale = false;
    for (uint64_t page = first; page < end; page++) {
        struct descriptor *it = &leaf[page % LEAF_PAGES];
        unsigned long old = LOAD(it->flags), new = (old & change->kept) | change->added;
        is_stale |= old & EXECUTE && (!change->kept || !(new & EXECUTE) || new & ~old & WRITE);
        PUBLISH(it->flags, new);
        if (!change->kept && it->tags) {
            free(it->tags);
            it->tags = NULL;
        }
    }
    if (is_stale)
        drop_translations(first << PAGE_BITS, end << PAGE_BITS);
}

/* The node covers 2^bits pages from `base`, and the change touches some of them. */
static void change_node(node *it, uint64_t base, int bits, const struct change *change)
{
    uint64_t size = 1ull << bits, first = change->first > base ? change->first : base;
    uint64_t end = smaller(change->end, base + size);
    uintptr_t value = *it;
    if (value < FLAGS_END) {
        uintptr_t new = (value & change->kept) | change->added;
        if (!change->wants_descriptors && (end - first == size || new == value)) {
            *it = new;
            return;
        }
        *it = value = divide(value, base, bits);
    }
    if (bits == LEAF_BITS)
        return change_leaf((struct descriptor *)value, first, end, change);
    bits -= BRANCH_BITS;
    for (uint64_t i = (first - base) >> bits; i <= (end - 1 - base) >> bits; i++)
        change_node((node *)value + i, base + (i << bits), bits, change);
}

/* Gives a page's flags, and the first page past it that may have others. */
static unsigned long look_up(uint64_t page, uint64_t *next)
{
    uintptr_t value = root;
    int bits = ROOT_BITS;
    while (value >= FLAGS_END && bits > LEAF_BITS) {
        bits -= BRANCH_BITS;
        value = ((node *)value)[(page >> bits) % BRANCHES];
    }
    bool has_descriptor = value >= FLAGS_END;
    *next = has_descriptor ? page + 1 : ((page >> bits) + 1) << bits;
    return has_descriptor ? LOAD(((struct descriptor *)value)[page % LEAF_PAGES].flags) : value;
}

/* ---- Where the next mapping goes, if we choose that ---- */

#define ROOM_BYTES (8ull << 30) /* The stack starts past the place that QEMU asks for. */

static uint64_t first_mapping, *next_mapping; /* The second is QEMU's. */

bool can_place_mappings(void)
{
    return next_mapping;
}

void place_mappings_from(uint64_t base)
{
    *next_mapping = first_mapping = base;
}

/* QEMU does not move on from an address below its own first one. Nor does it ever go back, so a
 * program that maps and unmaps would soon leave a sanitizer's few gigabytes. */
static void move_next_mapping(uint64_t start, uint64_t end, bool is_mapped)
{
    if (is_mapped && start - *next_mapping < ROOM_BYTES) {
        *next_mapping = end;
    } else if (!is_mapped && entry_point && start < *next_mapping && *next_mapping <= end) {
        while (start > first_mapping && !(look_up(start / PAGE - 1, &(uint64_t){0}) & VALID))
            start -= PAGE;
        *next_mapping = start;
    }
}

/* ---- What QEMU calls ---- */

static struct change over(uint64_t start, uint64_t end)
{
    return (struct change){.first = start >> PAGE_BITS, .end = ((end - 1) >> PAGE_BITS) + 1};
}

static void set_flags(uint64_t start, uint64_t end, int flags)
{
    struct change change = over(start, end);
    change.kept = flags & VALID && !(flags & NEW_MAPPING) ? LASTING : 0;
    change.added = (flags & ~NEW_MAPPING) | (flags & WRITE ? GUEST_MAY_WRITE : 0);
    /* QEMU's core dumps hold only the pages that have descriptors. */
    change.wants_descriptors =
        flags & READ && leaves + (change.end - change.first) / LEAF_PAGES < BUDGET_LEAVES;
    change_node(&root, 0, ROOT_BITS, &change);
    if (!change.kept && first_mapping)
        move_next_mapping(start, end, flags & VALID);
}

/* QEMU asks for a page's flags before it translates code there or stores tags, and those need a
 * descriptor. */
static int get_flags(uint64_t address)
{
    uint64_t page = address >> PAGE_BITS, next;
    unsigned long flags = look_up(page, &next);
    if (flags & (EXECUTE | TAGGED) && !find_descriptor(page, false)) {
        lock_mappings();
        change_node(&root, 0, ROOT_BITS, &(struct change){page, page + 1, ~0ul, 0, true});
        unlock_mappings();
    }
    return flags;
}

static int check_range(uint64_t start, uint64_t size, int access)
{
    if (!size)
        return 0;
    if (start + size - 1 < start)
        return -1;
    unsigned long needed = VALID | (access & READ) | (access & WRITE ? GUEST_MAY_WRITE : 0);
    struct change range = over(start, start + size);
    for (uint64_t page = range.first, next; page < range.end; page = next) {
        unsigned long flags = look_up(page, &next);
        if (needed & ~flags || (access & ~flags & WRITE && !unprotect(page << PAGE_BITS, 0)))
            return -1;
    }
    return 0;
}

static void drop_tags(uint64_t start, uint64_t end)
{
    struct change range = over(start, end);
    for (uint64_t page = range.first, next; page < range.end; page = next) {
        struct descriptor *it = look_up(page, &next) & TAGGED ? find_descriptor(page, false) : NULL;
        if (it) {
            free(it->tags);
            it->tags = NULL;
        }
    }
}

/* QEMU would ask about each page before it drops them. It ignores the other two, with which
 * sanitizers keep their shadow out of huge pages and core dumps. */
static void advise_at_once(struct call *call)
{
    uint64_t start = call->arguments[0], size = call->arguments[1];
    int advice = call->arguments[2];
    if (size < LARGE_BYTES || start + size < start ||
        (advice != MADV_DONTNEED && advice != MADV_NOHUGEPAGE && advice != MADV_DONTDUMP))
        return;
    struct change range = over(start, start + size);
    for (uint64_t page = range.first; page < range.end;)
        if ((look_up(page, &page) & (AS_ON_HOST | EXECUTE | TAGGED)) != AS_ON_HOST)
            return;
    skip_call(call, advise(host_address(start), size, advice) ? -errno : 0);
}

bool allow_large_mappings(void)
{
    /* Only 7.2 has this table and shares it between its files. Later ones keep intervals. */
    if (guest->word_size != 8 || getpagesize() != 1 << PAGE_BITS || !QEMU_SYMBOL("l1_map"))
        return true;
    find_descriptor = QEMU_SYMBOL("page_find_alloc");
    drop_translations = QEMU_SYMBOL("tb_invalidate_phys_range");
    unprotect = QEMU_SYMBOL("page_unprotect");
    lock_mappings = QEMU_SYMBOL("mmap_lock");
    unlock_mappings = QEMU_SYMBOL("mmap_unlock");
    const struct detour replacements[] = {
        {"page_set_flags", set_flags},
        {"page_get_flags", get_flags},
        {"page_check_range", check_range},
        /* Where there are no tags, this one is empty, and too short. */
        {QEMU_SYMBOL("page_get_target_data") ? "page_reset_target_data" : NULL, drop_tags},
        {NULL, NULL},
    };
    if (!find_descriptor || !drop_translations || !unprotect || !lock_mappings ||
        !unlock_mappings || !replace_functions(replacements))
        return false;
    intercept("madvise", advise_at_once, NULL);
    return (next_mapping = QEMU_SYMBOL("mmap_next_start"));
}
