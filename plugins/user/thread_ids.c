/* Records the words in which the kernel keeps a thread's id: set by clone, and cleared at exit. */
#include "user.h"
#include "user/repairs/repairs.h"

/* Threads that may not have asked yet which word is theirs. A parent holds the lock through its
 * clone, so a child can't end before the parent has said so, and has recorded the id. */
static struct newcomer {
    struct newcomer *next;
    uint64_t tid, word;
} *newcomers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static THREAD_LOCAL uint64_t own_word;

static bool makes_thread(uint64_t flags)
{
    return (flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM;
}

static void ask_for_word(void)
{
    pthread_mutex_lock(&lock);
    struct newcomer **link = &newcomers;
    while (*link && (*link)->tid != self.slot->tid)
        link = &(*link)->next;
    struct newcomer *found = *link;
    if (found) {
        own_word = found->word;
        *link = found->next;
        free(found);
    }
    pthread_mutex_unlock(&lock);
}

void before_clone_stores(struct effect clone)
{
    if (makes_thread(clone.count))
        pthread_mutex_lock(&lock);
}

void write_clone_stores(struct effect clone)
{
    uint64_t flags = clone.count, word = flags & CLONE_CHILD_CLEARTID ? clone.pointer : 0;
    bool is_thread = makes_thread(flags), is_child = clone.result == 0;
    bool has_begun = is_thread ? (int64_t)clone.result > 0 : is_child;
    if (has_begun && flags & CLONE_CHILD_SETTID)
        write_contents(clone.pointer, sizeof(pid_t));
    if (is_thread) {
        struct newcomer *child = has_begun && word ? malloc(sizeof *child) : NULL;
        if (child) {
            *child = (struct newcomer){newcomers, clone.result, word};
            newcomers = child;
        }
        pthread_mutex_unlock(&lock);
    } else if (is_child) {
        lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        newcomers = NULL;
        own_word = word;
    }
}

void clear_at_exit(uint64_t word)
{
    ask_for_word();
    own_word = word;
}

uint64_t word_cleared_at_exit(void)
{
    return own_word;
}

/* No callback follows an exit. The stamp puts it after the parent's clone. */
void write_exit_stores(void)
{
    ask_for_word();
    write_stamp(0);
    release_robust_futexes();
    if (own_word && record_accesses)
        write_unseen(0, true, own_word, (uint8_t[sizeof(pid_t)]){0}, sizeof(pid_t));
}
