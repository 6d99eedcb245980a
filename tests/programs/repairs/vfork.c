/* A child that shares its parent's memory until it executes a program or ends. */
#include "expect.h"

#include <fcntl.h>
#include <spawn.h>

static volatile int global;
static volatile struct {
    int by_child;
    unsigned by_thread; /* in the same page */
    int stops;
} both;

static void spawn_failures(char *self)
{
    pid_t child;
    char *arguments[] = {self, "child", NULL};
    posix_spawn_file_actions_t actions;
    EXPECT(posix_spawn(&child, "/no/such/tool", NULL, NULL, arguments, environ) == ENOENT);
    EXPECT(posix_spawnp(&child, "no-such-tool", NULL, NULL, arguments, environ) == ENOENT);
    EXPECT(posix_spawn(&child, "/", NULL, NULL, arguments, environ) == EACCES);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, 99, 0);
    EXPECT(posix_spawn(&child, self, &actions, NULL, arguments, environ) == EBADF);
    EXPECT(wait(NULL) == -1 && errno == ECHILD);
}

/* The new program waits for the parent, which must therefore go on at the exec. */
static void writes_before_an_exec(char *self)
{
    volatile int local = 0, *heap = calloc(1, 1 << 20);
    int ends[2];
    EXPECT(pipe(ends) == 0);
    global = 0;
    pid_t child = vfork();
    if (!child) {
        usleep(20000);
        execl("/no/such/tool", "tool", NULL);
        local = global = heap[100000] = both.by_child = 7;
        dup2(ends[0], 0);
        execl(self, self, "child", NULL);
    }
    EXPECT(local == 7 && global == 7 && heap[100000] == 7 && both.by_child == 7);
    EXPECT(write(ends[1], "x", 1) == 1 && status_of(child) == 'x');
}

static void writes_before_a_death(void)
{
    pid_t child = vfork();
    if (!child) {
        global = 8;
        kill(getpid(), SIGTERM);
    }
    EXPECT(global == 8 && status_of(child) == -SIGTERM);
    if (!(child = vfork()))
        kill(getpid(), SIGKILL);
    EXPECT(status_of(child) == -SIGKILL);
}

static void *counts_on(void *nothing)
{
    for (unsigned count = 0; !both.stops; usleep(500))
        EXPECT(both.by_thread++ == count++);
    return NULL;
}

/* What one thread's child wrote must not come back through another's. */
static void *forks_often(void *counter)
{
    for (int round = 1; round <= 10; round++) {
        pid_t child = vfork();
        if (!child) {
            ++*(volatile int *)counter;
            _exit(0);
        }
        EXPECT(status_of(child) == 0 && *(volatile int *)counter == round);
    }
    return NULL;
}

static void fork_in_many_threads(void)
{
    static int counters[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, forks_often, &counters[i]);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

int main(int count, char **arguments)
{
    if (count > 1)
        return getchar();
    spawn_failures(arguments[0]);
    writes_before_an_exec(arguments[0]);
    writes_before_a_death();

    pthread_t thread;
    pthread_create(&thread, NULL, counts_on, NULL);
    both.by_child = 0;
    spawn_failures(arguments[0]);
    writes_before_an_exec(arguments[0]);
    usleep(5000);
    both.stops = 1;
    pthread_join(thread, NULL);
    fork_in_many_threads();
}
