/* Failures of several kinds. A comment names each line that an explanation should. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int value, ready, *pointer = &value;

static void *use(void *unused)
{
    if (pointer)      // check
        *pointer = 1; // use
    return unused;
}

static void *clear(void *unused)
{
    pointer = NULL; // clear
    return unused;
}

static void *announce(void *unused)
{
    ready = 1;                     // announce
    pthread_cond_signal(&changed); // signal
    return unused;
}

static void *require(void *unused)
{
    if (!ready) // require
        abort();
    return unused;
}

static void *sleep_and_require(void *unused)
{
    usleep(1000);
    return require(unused);
}

static void *await(void *unused)
{
    pthread_mutex_lock(&first);
    while (!ready)                           // look
        pthread_cond_wait(&changed, &first); // wait
    pthread_mutex_unlock(&first);
    return unused;
}

static void *forwards(void *unused)
{
    pthread_mutex_lock(&first);  // take first
    pthread_mutex_lock(&second); // want second
    pthread_mutex_unlock(&second);
    pthread_mutex_unlock(&first);
    return unused;
}

static void *backwards(void *unused)
{
    pthread_mutex_lock(&second); // take second
    pthread_mutex_lock(&first);  // want first
    pthread_mutex_unlock(&first);
    pthread_mutex_unlock(&second);
    return unused;
}

static void *keep(void *unused)
{
    pthread_mutex_lock(&second); // keep
    return unused;
}

static void make_folder(int *unused)
{
    if (access("folder", F_OK))    // access
        if (mkdir("folder", 0700)) // mkdir
            exit(1);
    (void)unused;
}

static void add(int *total)
{
    int old = *total; // load
    *total = old + 1; // store
}

static int in_processes(void (*work)(int *), int expected)
{
    int *total = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), status;
    pid_t child = fork();
    work(total);
    if (!child)
        _exit(0);
    wait(&status);
    return status || *total != expected;
}

static const struct {
    const char *name;
    void *(*older)(void *), *(*younger)(void *);
} PAIRS[] = {
    {"pointer", use, clear},    {"early", announce, require},   {"late", require, announce},
    {"wake", await, announce},  {"cycle", forwards, backwards}, {"kept", keep, backwards},
    {"sleep", announce, sleep_and_require},
};

int main(int count, char **words)
{
    if (!strcmp(words[count - 1], "folder"))
        return in_processes(make_folder, 0);
    if (!strcmp(words[count - 1], "shared"))
        return in_processes(add, 2);
    int pair = 0;
    while (strcmp(words[count - 1], PAIRS[pair].name))
        pair++;
    pthread_t older, younger;
    pthread_create(&older, NULL, PAIRS[pair].older, NULL);
    pthread_create(&younger, NULL, PAIRS[pair].younger, NULL);
    pthread_join(older, NULL);
    pthread_join(younger, NULL); // join
    return 0;
}
