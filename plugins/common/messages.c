/* A guest talks to us by looking for a file under /.emutrace/, which any language can do. */
#include "common.h"

#define MESSAGES "/.emutrace/"

/* The program's own events are recorded as the syscalls that they are. */
static bool is_event(const char *word)
{
    static const char *const VERBS[] = {"begin", "end", "mark", "counter"};
    size_t length = strcspn(word, "/?");
    for (size_t i = 0; i < sizeof VERBS / sizeof *VERBS; i++)
        if (length == strlen(VERBS[i]) && memcmp(word, VERBS[i], length) == 0)
            return true;
    return false;
}

const char *message_in(const struct syscall_rule *rule, const uint64_t arguments[6],
                       char text[MESSAGE_BYTES])
{
    const char *word = text + strlen(MESSAGES);
    uint64_t path = arguments[rule->captures[0].argument % 6];
    ssize_t length = rule->role == ROLE_STAT ? guest_string(path, text, MESSAGE_BYTES - 1) : -1;
    if (length < 0)
        return NULL;
    text[length] = 0;
    return strncmp(text, MESSAGES, strlen(MESSAGES)) == 0 && !is_event(word) ? word : NULL;
}
