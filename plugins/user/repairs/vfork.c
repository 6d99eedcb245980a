/* QEMU runs vfork as fork. We hold the parent until its child has executed a program or ended, and
 * then give it the bytes that the child changed.
 *
 * The child hands over the pages that it no longer shares with anyone. If the parent has other
 * threads, they have run on meanwhile, so the child keeps a frozen copy of itself, the witness, to
 * tell what those pages held at first. */
#include <sys/wait.h>

#include "repairs.h"
#include "user/record/record.h"
#include "user/schedule/scheduler.h"

enum { MOST_PAGES = 1 << 15, FRAME_BYTES = 8 * PAGE };

/* A sanitizer's shadow would take minutes to look through. */
#define LARGEST_RANGE (16ull << 30)

struct handover {
    struct lifeline child;  /* An exec ends it too. */
    _Atomic uint32_t asked; /* the witness is to complete so many pages, plus one */
    _Atomic uint32_t count;
    /* The parent then takes only the caller's frames, which are all that a posix_spawn needs. */
    bool is_partial;
    bool is_current; /* The child has not run since it handed over. */
    struct page {
        uint64_t address;
        uint8_t before[PAGE], after[PAGE];
    } pages[MOST_PAGES];
};

struct vfork {
    struct handover *handover;
    uint64_t frames; /* the page of the caller's stack pointer */
    bool shares_memory, has_threads;
};

static bool has_had_threads;
static THREAD_LOCAL struct vfork as_parent;
static struct vfork as_child;

static void add_originals(struct handover *handover, uint32_t first, uint32_t end)
{
    for (struct page *page = handover->pages + first; page < handover->pages + end; page++)
        guest_read(page->address, page->before, PAGE);
}

/* ---- The witness ---- */

static pid_t witness;

/* It must be gone before an exec, so each exec that fails needs another. A child with no exit
 * signal is hidden from the guest's waits. */
static void start_witness(UNUSED struct call *call)
{
    struct handover *handover = as_child.handover;
    if (handover)
        handover->is_current = false;
    if (!handover || !as_child.has_threads || witness > 0)
        return;
    pid_t parent = getpid();
    sigset_t all, mask;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    handover->asked = 0;
    if ((witness = syscall(SYS_clone, CLONE_FILES, 0, 0, 0, 0))) {
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
        return;
    }
    while (!handover->asked && getppid() == parent)
        futex_wait(&handover->asked, 0, PATIENCE_MS);
    if (handover->asked)
        add_originals(handover, handover->count, handover->asked - 1);
    _exit(0);
}

static bool hear_witness(struct handover *handover, uint32_t count)
{
    int status = -1;
    handover->asked = count + 1;
    futex_wake(&handover->asked);
    while (witness > 0 && waitpid(witness, &status, __WCLONE) < 0 && errno == EINTR)
        ;
    witness = 0;
    return status == 0;
}

/* ---- The child ---- */

static bool add_page(struct handover *handover, uint32_t *count, uint64_t address)
{
    for (struct page *page = handover->pages; page < handover->pages + handover->count; page++)
        if (page->address == address)
            return guest_read(address, page->after, PAGE) == PAGE;
    if (*count == MOST_PAGES)
        return false;
    handover->pages[*count].address = address;
    *count += guest_read(address, handover->pages[*count].after, PAGE) == PAGE;
    return true;
}

static bool add_own_pages(struct handover *handover, uint32_t *count, int pagemap,
                          struct range range)
{
    const uint64_t EXCLUSIVE = 1ull << 56, OF_A_FILE = 1ull << 61, SWAPPED = 1ull << 62;
    uint64_t entries[2048], size = getpagesize();
    for (uint64_t at = range.start; at < range.end;) {
        size_t wanted = smaller(sizeof entries, (range.end - at + size - 1) / size * 8);
        off_t place = (uintptr_t)host_address(at) / size * 8;
        if (pread(pagemap, entries, wanted, place) != (ssize_t)wanted)
            return false;
        for (size_t i = 0; i < wanted / 8; i++, at += size)
            if (entries[i] & (EXCLUSIVE | SWAPPED) && !(entries[i] & OF_A_FILE))
                for (uint64_t part = 0; part < size; part += PAGE)
                    if (!add_page(handover, count, at + part))
                        return false;
    }
    return true;
}

static bool is_written_privately(struct range range)
{
    return range.kind == RANGE_DATA || range.kind == RANGE_STACK;
}

void hand_over_writes(UNUSED struct call *call)
{
    struct handover *handover = as_child.handover;
    if (!handover)
        return;
    uint32_t count = handover->count;
    struct range stack = range_from(as_child.frames);
    uint64_t end = smaller(stack.end, as_child.frames + FRAME_BYTES);
    for (uint64_t at = stack.start; is_written_privately(stack) && at < end; at += PAGE)
        add_page(handover, &count, at);

    int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    for (struct range each = range_from(0); each.kind; each = range_from(each.end))
        if (!handover->is_partial && is_written_privately(each) &&
            each.end - each.start <= LARGEST_RANGE)
            handover->is_partial = !add_own_pages(handover, &count, pagemap, each);
    close(pagemap);
    if ((handover->is_current = !as_child.has_threads || hear_witness(handover, count)))
        handover->count = count;
}

/* Its data may now point to memory that the parent lacks. */
static void after_mapping(UNUSED struct call *call)
{
    if (as_child.handover)
        as_child.handover->is_partial = true;
}

/* ---- The parent ---- */

static bool is_alive(pid_t child)
{
    siginfo_t ended = {0};
    return waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid;
}

static void wait_for(pid_t child, struct handover *handover)
{
    give_turn();
    if (schedule)
        enter_kernel(true, OUTSIDE_NOTHING);
    for (uint32_t seen; (seen = handover->child.holder) || is_alive(child);) {
        if (holder_is_gone(&handover->child))
            break;
        futex_wait(&handover->child.holder, seen, PATIENCE_MS);
    }
    if (schedule)
        leave_kernel();
    take_turn();
    write_stamp(0);
    write_event(REC_AWAIT, CHANNEL_PROCESS, &(uint64_t){child}, sizeof(uint64_t));
}

/* The same bytes changed on both sides, under a lock that the child's copy could not take. */
static bool clashes(const struct page *page)
{
    uint8_t now[PAGE];
    bool is_readable = guest_read(page->address, now, PAGE) == PAGE;
    for (size_t i = 0; is_readable && i < PAGE; i++)
        if (page->after[i] != page->before[i] && now[i] != page->before[i] &&
            now[i] != page->after[i])
            return true;
    return false;
}

static void apply(const struct page *page)
{
    for (size_t start = 0, end; start < PAGE; start = end + 1) {
        for (end = start; end < PAGE && page->after[end] != page->before[end];)
            end++;
        if (end > start && guest_write(page->address + start, page->after + start, end - start) &&
            (record_accesses || keeps_inputs))
            write_contents(page->address + start, end - start);
    }
}

static void take_writes(struct vfork vfork)
{
    struct handover *handover = vfork.handover;
    const struct page *end = handover->pages + handover->count;
    if (!vfork.has_threads)
        add_originals(handover, 0, handover->count);
    for (const struct page *page = handover->pages; vfork.has_threads && page < end; page++)
        handover->is_partial |= clashes(page);
    for (const struct page *page = handover->pages; page < end; page++)
        if (!handover->is_partial || page->address - vfork.frames < FRAME_BYTES)
            apply(page);
}

static void before_fork(struct call *call)
{
    uint64_t flags = is_call_of(call, "vfork") ? CLONE_VM | CLONE_VFORK : *clone_flags(call);
    has_had_threads |= (flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM;
    if (!(flags & CLONE_VFORK))
        return;
    struct handover *handover = mmap(NULL, sizeof *handover, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (handover != MAP_FAILED)
        as_parent = (struct vfork){handover, guest_sp() / PAGE * PAGE, flags & CLONE_VM,
                                   has_had_threads};
}

static void after_fork(struct call *call)
{
    struct vfork vfork = as_parent;
    as_parent = (struct vfork){0};
    if (call->result == 0) {
        has_had_threads = false;
        witness = 0;
        as_child = vfork.shares_memory ? vfork : as_parent;
    }
    if (vfork.handover && call->result == 0) {
        hold_lifeline(&vfork.handover->child, &self.lifelines);
        start_witness(call);
    } else if (vfork.handover) {
        if (call->result > 0)
            wait_for(call->result, vfork.handover);
        take_writes(vfork);
        bool is_whole = vfork.handover->is_current && !vfork.handover->is_partial;
        if (call->result > 0 && vfork.shares_memory && !is_whole)
            tell_of_missing_repair("a vfork child's lost writes");
        munmap(vfork.handover, sizeof *vfork.handover);
    }
}

void repair_vfork(void)
{
    intercept("vfork clone", before_fork, after_fork);
    intercept("fork", NULL, after_fork);
    intercept("execve execveat exit exit_group kill tgkill", hand_over_writes, start_witness);
    intercept(MAPPING_SYSCALLS " munmap", NULL, after_mapping);
}
