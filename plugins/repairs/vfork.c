/* QEMU runs vfork as fork. We hold the parent until its child has executed a program or ended, and
 * then give it the bytes that the child changed.
 *
 * The child hands over the pages that it no longer shares with anyone. The parent's other threads
 * have run on meanwhile, so a frozen copy of the process, the witness, tells what those pages held
 * at the fork. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "accesses.h"
#include "guest_memory.h"
#include "guest_ranges.h"
#include "registers.h"
#include "repairs.h"
#include "stream.h"
#include "translation.h"

enum { MOST_PAGES = 1 << 15, FRAME_PAGES = 8, PATIENCE_MS = 100 };

/* A sanitizer's shadow would take minutes to look through. */
#define LARGEST_RANGE (16ull << 30)

struct handover {
    pthread_mutex_t child; /* held for life, which an exec ends too */
    _Atomic uint32_t has_child, asks_witness;
    /* The pages of the caller's frames come first. They are all that the parent gets if the rest
     * can't be trusted, and all that a posix_spawn needs. */
    _Atomic uint32_t frame_count, count;
    struct page {
        uint64_t address;
        uint8_t before[PAGE], after[PAGE];
    } pages[MOST_PAGES];
};

static bool has_had_threads;

static __thread struct {
    struct handover *handover;
    uint64_t sp;
    bool shares_memory;
    pid_t witness;
} forking;

static struct {
    struct handover *handover;
    uint64_t sp;
    bool has_remapped; /* Its data may then point to memory that the parent lacks. */
} as_child;

/* ---- The child ---- */

static bool add_page(struct handover *handover, uint32_t *count, uint64_t address)
{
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
        if (pread(pagemap, entries, wanted, (guest_base + at) / size * 8) != (ssize_t)wanted)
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
    uint32_t count = handover->count = handover->frame_count = 0;
    struct range frames = range_from(as_child.sp / PAGE * PAGE);
    for (uint64_t at = frames.start;
         is_written_privately(frames) && at < frames.end && count < FRAME_PAGES; at += PAGE)
        add_page(handover, &count, at);
    handover->count = handover->frame_count = count;

    int pagemap = as_child.has_remapped ? -1 : open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    bool is_whole = pagemap >= 0;
    for (struct range each = range_from(0); is_whole && each.kind; each = range_from(each.end))
        if (is_written_privately(each) && each.end - each.start <= LARGEST_RANGE)
            is_whole = add_own_pages(handover, &count, pagemap, each);
    close(pagemap);
    if (is_whole)
        handover->count = count;
}

static void after_mapping(UNUSED struct call *call)
{
    as_child.has_remapped = true;
}

/* ---- The witness ---- */

static void add_originals(struct handover *handover)
{
    for (struct page *page = handover->pages; page < handover->pages + handover->count; page++)
        guest_read(page->address, page->before, PAGE);
}

/* QEMU has stopped the other threads and blocked all signals. A child with no exit signal is hidden
 * from the guest's waits. */
static void start_witness(void)
{
    if (!forking.handover || !forking.shares_memory || !has_had_threads)
        return;
    pid_t parent = getpid();
    if ((forking.witness = syscall(SYS_clone, CLONE_FILES, 0, 0, 0, 0)))
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (!forking.handover->asks_witness && getppid() == parent)
        futex_wait(&forking.handover->asks_witness, false, PATIENCE_MS);
    add_originals(forking.handover);
    _exit(0);
}

static bool hear_witness(struct handover *handover)
{
    int status = -1;
    handover->asks_witness = true;
    futex_wake(&handover->asks_witness);
    while (forking.witness > 0 && waitpid(forking.witness, &status, __WCLONE) < 0 && errno == EINTR)
        ;
    return status == 0;
}

/* ---- The parent ---- */

static bool is_alive(pid_t child)
{
    siginfo_t ended = {0};
    return waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && !ended.si_pid;
}

static void wait_for(pid_t child, struct handover *handover)
{
    while (!handover->has_child && is_alive(child))
        futex_wait(&handover->has_child, false, PATIENCE_MS);
    if (handover->has_child) {
        pthread_mutex_lock(&handover->child);
        pthread_mutex_unlock(&handover->child);
    }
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
            record_accesses)
            write_contents(0, page->address + start, end - start);
    }
}

static void take_writes(struct handover *handover)
{
    if (!hear_witness(handover)) {
        if (has_had_threads)
            handover->count = handover->frame_count;
        add_originals(handover);
    }
    for (uint32_t i = handover->frame_count; has_had_threads && i < handover->count; i++)
        if (clashes(&handover->pages[i]))
            handover->count = handover->frame_count;
    for (uint32_t i = 0; i < handover->count; i++)
        apply(&handover->pages[i]);
}

static void before_fork_with(uint64_t flags)
{
    has_had_threads |= (flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM;
    if (!(flags & CLONE_VFORK))
        return;
    struct handover *handover = mmap(NULL, sizeof *handover, PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    forking.handover = handover == MAP_FAILED ? NULL : handover;
    forking.sp = registers_near_sp(0);
    forking.shares_memory = flags & CLONE_VM;
    forking.witness = 0;
}

static void before_vfork(UNUSED struct call *call)
{
    before_fork_with(CLONE_VM | CLONE_VFORK);
}

static void before_any_clone(struct call *call)
{
    before_fork_with(*clone_flags(call));
}

static void after_fork(struct call *call)
{
    struct handover *handover = forking.handover;
    forking.handover = NULL;
    if (call->result == 0) {
        has_had_threads = as_child.has_remapped = false;
        as_child.handover = forking.shares_memory ? handover : NULL;
        as_child.sp = forking.sp;
    }
    if (!handover)
        return;
    if (call->result == 0) {
        hold_for_life(&handover->child);
        handover->has_child = true;
        return futex_wake(&handover->has_child);
    }
    if (call->result > 0)
        wait_for(call->result, handover);
    take_writes(handover);
    munmap(handover, sizeof *handover);
}

void repair_vfork(void)
{
    intercept("vfork", before_vfork, after_fork);
    intercept("clone", before_any_clone, after_fork);
    intercept("fork", NULL, after_fork);
    intercept("execve execveat exit exit_group kill tgkill", hand_over_writes, NULL);
    intercept(MAPPING_SYSCALLS " munmap", NULL, after_mapping);
    pthread_atfork(start_witness, NULL, NULL);
}
