/* Records syscalls, and acts on those that change what is traced. */
#include "user.h"
#include "user/code/code_origins.h"
#include "user/exec/exec.h"
#include "user/record/record.h"

static THREAD_LOCAL uint64_t arguments[6];

/* A join of a thread that has already ended makes no syscall, yet must come later in time. */
static void make_siblings_join(void)
{
    FOR_EACH_SIBLING(slot) {
        slot->must_join = true;
        slot->events.limit = NULL;
    }
}

/* The note comes first, so that the controller looks out for the event. */
static void pass_on_request(const struct syscall_rule *rule)
{
    char text[MESSAGE_BYTES];
    const char *word = message_in(rule, arguments, text);
    bool starts = word && strcmp(word, "start") == 0;
    if (starts || (word && strcmp(word, "stop") == 0)) {
        write_text_note(REC_MESSAGE, 0, process_image, "", 0);
        write_event(REC_GAP, starts ? GAP_ASKS_START : GAP_ASKS_STOP, "", 0);
    }
}

void on_syscall(int64_t number, const uint64_t given[6])
{
    self.in_syscall = true;
    const struct syscall_rule *rule = rule_for(number);
    struct syscall_entry entry = {.number = number};
    for (int i = 0; i < 6; i++)
        entry.arguments[i] = arguments[i] = guest_unsigned(given[i]);
    if (!self.traced)
        return follow_exec(rule->role, given);
    write_stamp(0);
    bool leaves = rule->role >= ROLE_EXECVE && rule->role <= ROLE_EXIT_GROUP;
    write_event(REC_SYSCALL, leaves ? SYSCALL_LEAVES : 0, &entry, sizeof entry);
    if (write_captures(rule, ALL_CAPTURES, false, arguments, 0) & NO_PREVIEWS ||
        rule->role == ROLE_SPLICE)
        pass_on_privacy(rule, arguments);
    if (record_accesses || keeps_inputs)
        before_effects(number, arguments);
    post_wakes(rule, arguments);
    if (rule->file_role)
        before_file_syscall(rule->file_role, arguments);

    if (rule->role == ROLE_EXIT) {
        note_thread_name(self.slot->tid);
        make_siblings_join();
    }
    if (keeps_inputs)
        record_syscall(number, arguments);
    follow_exec(rule->role, arguments);
}

void on_syscall_return(int64_t number, int64_t result)
{
    self.in_syscall = false;
    if (!is_error(result))
        fix_randomness(number, arguments, guest_unsigned(result));
    if (!self.traced)
        return;
    const struct syscall_rule *rule = rule_for(number);
    write_stamp(0);
    await_wakes(arguments, result);
    if (!is_error(result)) {
        result = guest_unsigned(result);
        bool withholds = rule->role == ROLE_READ && result && gives_private_bytes(arguments[0]);
        if (withholds)
            remember_result(rule, arguments, result);
        if (withholds && record_accesses)
            private_result = private_size(arguments[0], 0);
        write_captures(rule, ALL_CAPTURES | withholds * NO_PREVIEWS, true, arguments, result);
        if (rule->file_role)
            after_file_syscall(rule->file_role, arguments, result);
        if (rule->role >= ROLE_MMAP && rule->role <= ROLE_MMAP_INDIRECT)
            note_mmap(rule->role, arguments, result);
        else if (rule->role == ROLE_PRCTL && arguments[0] == PR_SET_NAME)
            note_thread_name(self.slot->tid);
    }
    write_effects(number, arguments, result, 0);
    private_result = 0;
    if (keeps_inputs)
        record_result(number, arguments, result);
    write_event(REC_RESULT, 0, &result, sizeof result);
    if (result != RESULT_RESTART)
        pass_on_request(rule);
    if (result == RESULT_SIGRETURN)
        sample_next(STACK_RESUMED);
}
