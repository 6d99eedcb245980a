/* Stops a vCPU where we want, in user mode. The API can't, but QEMU's object for the vCPU has
 * fields that do, and its handler of signals shows which they are. */
#undef _FORTIFY_SOURCE /* It would swap siglongjmp for a variant with rules about stacks. */
#include <link.h>
#include <malloc.h>
#include <setjmp.h>

#include "private.h"

enum { NO_FLAGS = UINT32_MAX, LEAVE_BLOCKS = 0xffff0000, MOST_POINTERS = 4 };

/* Part of that object, the same from QEMU 4 on. */
struct execution {
    uint32_t next_flags; /* for the next block; their low bits limit its instructions */
    uint32_t unused[2];
};
struct after_execution {
    uint64_t unused[3];
    sigjmp_buf loop;
};

/* From the register file. */
static ptrdiff_t header, task, exit_request, execution, loop, block_counter;
static size_t signal_pending; /* in the task */
static size_t task_bytes;
static void *first_task;
static ptrdiff_t pointers[MOST_POINTERS]; /* from `self`: thread-local variables with the object */
size_t register_file_bytes;

#define FIELD(type, file, offset) ((type *)((char *)(file) + (offset)))

static int find_object(struct dl_phdr_info *program, UNUSED size_t size, UNUSED void *data)
{
    char **words = program->dlpi_tls_data, *file = self.registers;
    size_t count = 0, nearest = VCPU_HEADER_BYTES;
    const ElfW(Phdr) *first = program->dlpi_phdr;
    for (const ElfW(Phdr) *h = first; words && h < first + program->dlpi_phnum; h++)
        count = h->p_type == PT_TLS ? h->p_memsz / sizeof *words : count;
    for (size_t i = 0; i < count; i++) /* Others may point to what was allocated before it. */
        nearest = smaller(nearest, (uintptr_t)file - (uintptr_t)words[i] - 1);
    header = nearest < VCPU_HEADER_BYTES ? -1 - nearest : 0;
    for (size_t i = 0, found = 0; i < count && found < MOST_POINTERS; i++)
        if (words[i] == file + header)
            pointers[found++] = (char *)&words[i] - (char *)&self;
    return 1; /* The executable comes first. */
}

/* It starts with the thread's id. The jump buffer, which comes earlier, may point to it too. */
static bool find_task(void)
{
    pid_t own = syscall(SYS_gettid), found;
    for (task = -sizeof(void *); task > header; task -= sizeof(void *)) {
        uintptr_t pointer = *FIELD(uintptr_t, self.registers, task);
        if (pointer >> 22 && pointer - (uintptr_t)self.registers - header > (uintptr_t)-header &&
            host_read(pointer, &found, sizeof found) == sizeof found && found == own)
            return true;
    }
    return false;
}

/* Has QEMU catch a signal, looks at what that changed, and takes the signal back. */
static bool find_signal_pending(void)
{
    int *state = *FIELD(int *, self.registers, task);
    size_t size = task_bytes = malloc_usable_size(state), at = 0;
    struct sigaction qemus;
    sigaction(SIGSEGV, NULL, &qemus);
    first_task = memcpy(malloc(size), state, size);
    memset(state, 0, size);
    qemus.sa_sigaction(SIGURG, &(siginfo_t){.si_signo = SIGURG}, &(ucontext_t){0});
    while (at < size / sizeof *state && state[at] != 1)
        at++;
    memcpy(state, first_task, size);
    return (signal_pending = at * sizeof *state) < size;
}

/* After that signal. The request is the last thing that is set before those fields. */
static bool find_requests(void)
{
    const char *file = self.registers;
    for (block_counter = -4; block_counter > -64; block_counter -= 4)
        if (*FIELD(uint32_t, file, block_counter) == LEAVE_BLOCKS)
            break;
    for (execution = header + 8; execution < -64; execution += 4) {
        const struct execution *it = FIELD(struct execution, file, execution);
        const char *request = memrchr(file + execution - 8, 1, 8);
        if (request && it->next_flags == NO_FLAGS && !it->unused[0] && !it->unused[1]) {
            exit_request = request - file;
            loop = ((execution + sizeof *it + 7) & -8) + offsetof(struct after_execution, loop);
            return block_counter > -64;
        }
    }
    return false;
}

/* They are the third word after the flag for zero, which starts with this value. */
static size_t conditions;

static void find_conditions(void)
{
    enum { PAST_GENERAL = 80, SEARCH_WORDS = 512, NOT_ZERO = 1 << 30 };
    const uint32_t *file = self.registers;
    for (conditions = PAST_GENERAL; file[conditions - 3] != NOT_ZERO; conditions++)
        require(conditions < SEARCH_WORDS, "cannot be made to take turns");
}

uint32_t pending_conditions(void)
{
    return conditions && self.registers ? ((uint32_t *)self.registers)[conditions] : 0;
}

void restore_conditions(uint32_t bits)
{
    if (conditions)
        ((uint32_t *)self.registers)[conditions] = bits;
}

void find_vcpu_controls(void)
{
    sigset_t all, mask;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    if (self.registers)
        dl_iterate_phdr(find_object, NULL);
    require(header && find_task() && find_signal_pending() && find_requests(),
            "cannot be made to take turns");
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    if (guest->long_prefix)
        find_conditions();
    register_file_bytes = (malloc_usable_size(FIELD(char, self.registers, header)) + header) & -8;
    find_thumb_conditions();
}

void check_loop(const void *target)
{
    require(!loop || target == FIELD(char, self.registers, loop), "cannot be made to take turns");
}

/* ---- Using them ---- */

static THREAD_LOCAL bool has_requested;

static void set_signal_pending(void *file, bool is_pending)
{
    *FIELD(volatile int, *FIELD(void *, file, task), signal_pending) = is_pending;
}

static void request_pause_of(void *file)
{
    set_signal_pending(file, has_requested = true);
    *FIELD(volatile bool, file, exit_request) = true;
    *FIELD(volatile uint32_t, file, block_counter) |= LEAVE_BLOCKS;
}

void request_pause(void)
{
    request_pause_of(self.registers);
}

void withdraw_pause(void)
{
    if (!has_requested)
        return;
    set_signal_pending(self.registers, has_requested = false);
    uint64_t mask;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    if (signal_is_waiting(mask))
        set_signal_pending(self.registers, true);
}

void forget_signals(void)
{
    memcpy(*FIELD(void *, self.registers, task), first_task, task_bytes);
}

void *pause_new_thread(void)
{
    for (const ptrdiff_t *each = pointers; each < pointers + MOST_POINTERS && *each; each++) {
        char *object = *FIELD(char *, &self, *each);
        if (object) {
            request_pause_of(object - header);
            return object - header;
        }
    }
    return NULL;
}

void note_pause(void)
{
    has_requested = false;
}

void limit_next_block(unsigned instructions)
{
    FIELD(struct execution, self.registers, execution)->next_flags = instructions ?: NO_FLAGS;
}

void leave_block(uint64_t address, unsigned instructions)
{
    set_guest_pc(address);
    restore_thumb_conditions(address);
    limit_next_block(instructions);
    siglongjmp(*FIELD(sigjmp_buf, self.registers, loop), 1);
}

/* ---- What else a thread does to memory, with no word to a plugin ---- */

static void (*before_thread_exit[2])(void);
static void (*after_advice)(void *start, size_t size, int advice);

static void on_pthread_exit(void *result)
{
    for (int i = 0; i < 2 && before_thread_exit[i]; i++)
        before_thread_exit[i]();
    pthread_exit(result);
}

void watch_thread_exits(void (*tell)(void))
{
    before_thread_exit[!!*before_thread_exit] = tell;
    require(DETOUR({"pthread_exit", on_pthread_exit}), "ends threads unseen");
}

int advise(void *start, size_t size, int advice)
{
    int result = madvise(start, size, advice);
    if (!result && after_advice)
        after_advice(start, size, advice);
    return result;
}

void watch_advice(void (*tell)(void *start, size_t size, int advice))
{
    after_advice = tell;
    DETOUR({"madvise", advise});
}
