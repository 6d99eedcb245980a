/* Limits of the stack, data and address space. With an argument: uses so many MB of stack. */
#include "expect.h"

#include <sys/mman.h>
#include <sys/resource.h>

enum { MB = 1 << 20 };

static int descend(int steps)
{
    volatile char frame[MB / 512];
    frame[0] = 0;
    return steps ? descend(steps - 1) + frame[0] : 0;
}

static void use_stack(int megabytes)
{
    descend(megabytes * 512);
}

static void limit(int resource, rlim_t soft)
{
    struct rlimit limits;
    getrlimit(resource, &limits);
    limits.rlim_cur = soft;
    EXPECT(setrlimit(resource, &limits) == 0 && getrlimit(resource, &limits) == 0);
    EXPECT(limits.rlim_cur == soft);
}

static void exit_with_code(int number, siginfo_t *info, void *context)
{
    _exit(info->si_code);
}

static void *overflow(void *nothing)
{
    static char stack[65536];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    struct sigaction action = {.sa_sigaction = exit_with_code, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    use_stack(100);
    return NULL;
}

static void overflow_in_a_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, overflow, NULL);
    pthread_join(thread, NULL);
}

static size_t known_stack_size(void)
{
    pthread_attr_t attributes;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &size);
    return size;
}

static int can_map(size_t size, int protection)
{
    void *start = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start != MAP_FAILED && munmap(start, size) == 0;
}

static void limit_memory(int resource)
{
    limit(resource, 100 * MB);
    EXPECT(can_map(60 * MB, PROT_WRITE) && can_map(60 * MB, PROT_WRITE));
    EXPECT(!can_map(120 * MB, PROT_WRITE) && errno == ENOMEM);
    EXPECT(can_map(120 * MB, PROT_NONE) == (resource == RLIMIT_DATA));
    void *volatile first = malloc(60 * MB), *volatile second = malloc(60 * MB);
    EXPECT(first && !second && !realloc(first, 120 * MB));
}

int main(int count, char **arguments)
{
    char *self = arguments[0];
    if (count > 1 && strcmp(arguments[1], "map") == 0)
        return can_map(120 * MB, PROT_WRITE);
    if (count > 1)
        return use_stack(atoi(arguments[1])), 0;

    limit(RLIMIT_CORE, 0);
    limit(RLIMIT_STACK, 8 * MB);
    EXPECT(IN_CHILD(use_stack(7)) == 0 && IN_CHILD(use_stack(9)) == -SIGSEGV);
    EXPECT(IN_CHILD(overflow(NULL)) == SEGV_MAPERR);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, 2 * MB), overflow(NULL)) == SEGV_MAPERR);
    EXPECT(IN_CHILD(overflow_in_a_thread()) == SEGV_ACCERR);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, 32 * MB), use_stack(28)) == 0);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, 32 * MB), use_stack(33)) == -SIGSEGV);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, 2 * MB), use_stack(3)) == -SIGSEGV);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, RLIM_INFINITY), execl(self, self, "20", NULL)) == 0);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, 2 * MB), execl(self, self, "3", NULL)) == -SIGSEGV);
    EXPECT(IN_CHILD(limit(RLIMIT_STACK, 32 << 10), execl(self, self, "0", NULL)) == 0);
    EXPECT(IN_CHILD(limit_memory(RLIMIT_DATA)) == 0);
    EXPECT(IN_CHILD(limit_memory(RLIMIT_AS), execl(self, self, "map", NULL)) == 0);
    limit(RLIMIT_STACK, 32 * MB);
    EXPECT(known_stack_size() > 30 * MB);
}
