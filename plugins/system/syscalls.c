/* Records Linux's syscalls from the registers on either side, and acts on those meant for us.
 *
 * A guest talks to us in two ways that a shell script can use, and that need no driver. It looks
 * for a file (messages.c). Or it writes FEED_BYTES to stdout, which we first fill from the feed:
 * so input arrives at the same instruction in every run. */
#include "system.h"

enum { CLONE3_STACK = 5, SAVED_SECOND_ARGUMENT = 2, MOST_NESTED_HANDLERS = 64 };
enum { LARGEST_PRIVATE_FILE = 1 << 30 }; /* A mapping may be far larger than its file. */

static int feed = -1;
static off_t fed, payload_start = -1;
static bool is_fed_up, has_variables;
static bool is_unpacking; /* the user's files go through init's syscalls */

void set_feed(int descriptor)
{
    feed = descriptor;
    fed = feed < 0 ? 0 : read_variables(feed);
}

static void fill_from_feed(uint64_t buffer)
{
    static uint8_t bytes[FEED_BYTES];
    ssize_t size = pread(feed, bytes, sizeof bytes, fed);
    if (size > 0 && !guest_write(buffer, bytes, size))
        give_up("this QEMU can't write to the guest: use a distribution's, or 10.1 or later");
    fed += FEED_BYTES;
    is_fed_up = size < FEED_BYTES;
    is_unpacking = true;
}

/* A debugger that steps backwards makes QEMU run this part of init again. */
static void start_payload(void)
{
    if (payload_start < 0)
        payload_start = fed;
    fed = payload_start;
    is_fed_up = has_variables = false;
}

static void on_tick(void)
{
    static uint32_t ticks;
    if (++ticks == arena->system.tick_limit) {
        write_message("timeout");
        end_qemu();
    }
}

static void read_message(const struct syscall_rule *rule, const uint64_t arguments[6])
{
    char text[MESSAGE_BYTES];
    const char *word = message_in(rule, arguments, text);
    if (!word)
        return;
    if (strcmp(word, "tick") == 0)
        return on_tick();
    if (strcmp(word, "payload") == 0)
        return start_payload();
    is_unpacking = false;
    write_message(word);
    if (strcmp(word, "done") == 0 && arena->system.hurries)
        end_qemu();
    if (strcmp(word, "start") != 0 && strcmp(word, "stop") != 0)
        return;
    if (arena->system.ignores_guest) {
        arena->system.ignores_guest--;
    } else {
        arena->system.wants_tracing = strcmp(word, "start") == 0;
        follow_wish();
    }
}

static bool shares_stack(enum syscall_role role, const uint64_t arguments[6], uint64_t sp)
{
    uint64_t stack = role == ROLE_CLONE    ? arguments[1]
                     : role == ROLE_CLONE3 ? guest_word(arguments[0], CLONE3_STACK)
                                           : 0;
    return role >= ROLE_FORK && role <= ROLE_CLONE3 && (!stack || stack == sp);
}

static void begin(struct syscall_entry entry, uint64_t instruction, uint64_t sp)
{
    struct kernel_task *task = here.vcpu->task;
    uint64_t *arguments = memcpy(task->syscall.arguments, entry.arguments, sizeof entry.arguments);
    const struct syscall_rule *rule = rule_for(entry.number);
    task->has_made_syscall = true;
    if (rule->role == ROLE_STAT)
        read_message(rule, arguments);
    else if (rule->role == ROLE_WRITE && feed >= 0 && !is_fed_up && arguments[0] == 1 &&
             arguments[2] == FEED_BYTES)
        fill_from_feed(arguments[1]);
    else if (rule->role == ROLE_EXECVE && !has_variables)
        has_variables = fill_variables(arguments[2]);
    task->syscall.reads_private = task->syscall.passes_private = false;
    task->syscall.role = rule->role, task->syscall.pipe = 0;
    if (!is_tracing || !here.vcpu->in_user)
        return;

    if (record_accesses && (rule->role == ROLE_EXECVE || rule->role == ROLE_EXECVEAT))
        task->given_to_exec = read_environment(arguments[rule->role == ROLE_EXECVE ? 2 : 3]);
    task->syscall.period = period;
    task->syscall.number = entry.number;
    task->syscall.is_narrow = self.narrow;
    task->syscall.instruction = instruction;
    task->syscall.sp = sp;
    task->syscall.shares_stack = shares_stack(rule->role, arguments, sp);
    write_stamp(0);
    if (self.narrow)
        entry.number = narrow_number_to_record(entry.number);
    write_event(REC_SYSCALL, 0, &entry, sizeof entry);
    unsigned wanted = ALL_CAPTURES | NO_PREVIEWS * (is_unpacking && rule->role == ROLE_WRITE);
    task->syscall.missed_captures = write_captures(rule, wanted, false, arguments, 0);
    task->syscall.passes_private = task->syscall.missed_captures & NO_PREVIEWS;
}

void begin_syscall(uint64_t instruction, uint64_t sp, enum syscall_way way)
{
    if (is_kernel_address(instruction))
        return;
    self.narrow = way == WIDE_SYSCALL ? NULL : narrow_guest();
    struct syscall_entry entry = syscall_in_registers();
    if (way == FAST_NARROW_SYSCALL) { /* It needs those registers, so the vDSO has pushed them. */
        entry.arguments[1] = guest_word(sp, SAVED_SECOND_ARGUMENT);
        entry.arguments[5] = guest_word(sp, 0);
    }
    begin(entry, instruction, sp);
    self.narrow = NULL;
}

/* A 32-bit handler has one of two kinds of frame. */
static const struct saved_registers *frame_at(const struct kernel_task *task, uint64_t sp)
{
    const struct saved_registers *frames = machine->narrow.frames;
    if (!task->is_narrow)
        return &machine->frame;
    return &frames[guest_number(sp + frames[1].sp, 4) == task->syscall.sp];
}

/* If a signal handler starts instead, what the syscall left is in the handler's frame. */
static int64_t result_of(const struct kernel_task *task, struct place place)
{
    uint64_t result = guest_register(guest_at_hand()->abi.result_register);
    size_t word = task->is_narrow ? 4 : 8;
    for (int i = 0; place.sp != task->syscall.sp && i < MOST_NESTED_HANDLERS; i++) {
        const struct saved_registers *saved = frame_at(task, place.sp);
        result = guest_number(place.sp + saved->result, word);
        place = (struct place){guest_number(place.sp + saved->pc, word),
                               guest_number(place.sp + saved->sp, word)};
    }
    if (self.narrow)
        result = (int64_t)(uint32_t)(result + MAX_ERRNO) - MAX_ERRNO; /* Only errors have a sign. */
    if (place.sp != task->syscall.sp)
        return 0; /* Only an exec leads to another stack. */
    return place.pc % PAGE == task->syscall.instruction % PAGE ? RESULT_RESTART : (int64_t)result;
}

static bool end(struct kernel_task *task, struct resume *resume, unsigned *detail)
{
    task->syscall.period = 0;
    free(task->given_to_exec);
    task->given_to_exec = NULL;
    const struct syscall_rule *rule = rule_for(task->syscall.number);
    bool is_exec = rule->role == ROLE_EXECVE || rule->role == ROLE_EXECVEAT;
    resume->result =
        rule->role == ROLE_SIGRETURN ? RESULT_SIGRETURN : result_of(task, resume->place);
    if (is_exec && resume->result == 0)
        return false;

    *detail |= RESUME_FROM_SYSCALL;
    write_stamp(0);
    /* A page that was not in memory yet at the start is now. */
    write_captures(rule, task->syscall.missed_captures, false, task->syscall.arguments, 0);
    if (!is_error(resume->result)) {
        unsigned wanted = ALL_CAPTURES | NO_PREVIEWS * (is_unpacking || reads_private(task));
        if (reads_private(task))
            remember_result(rule, task->syscall.arguments, resume->result);
        private_result = record_accesses && task->syscall.reads_private ? LARGEST_PRIVATE_FILE : 0;
        write_captures(rule, wanted, true, task->syscall.arguments, resume->result);
        write_effects(task->syscall.number, task->syscall.arguments, resume->result,
                      task->process_image);
        private_result = 0;
    }
    return true;
}

bool end_syscall(struct resume *resume, unsigned *detail)
{
    struct kernel_task *task = here.vcpu->task;
    if (task->syscall.period != period)
        return !task->is_kernels;
    self.narrow = task->syscall.is_narrow ? narrow_guest() : NULL;
    bool goes_on = end(task, resume, detail);
    self.narrow = NULL;
    return goes_on;
}
