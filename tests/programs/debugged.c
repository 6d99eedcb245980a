/* Has one of each thing that a debugger shows, and ends in a crash. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

int total, got;
char input[8];
__thread int own = 5;
static volatile int has_begun, may_end;

static int add(int a, int b)
{
    int sum = a + b;
    return sum;
}

static double halve(double x)
{
    double half = x / 2;
    return half;
}

static void on_signal(int number)
{
    got = number;
}

static void *work(void *argument)
{
    own = (long)argument;
    has_begun = 1;
    while (!may_end)
        continue;
    return NULL;
}

static void use_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    ((int (*)(int))dlsym(library, "triple"))(total);
    dlclose(library);
}

static void stand_still(void)
{
}

int main(int count, char **arguments)
{
    for (int i = 0; i < 4; i++)
        total = add(total, i);
    halve(total + 0.5);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    int ends[2];
    if (pipe(ends) || write(ends[1], "hello", 5) != 5 || read(ends[0], input, 5) != 5)
        return 1;
    pthread_t worker;
    pthread_create(&worker, NULL, work, (void *)7);
    while (!has_begun)
        continue;
    close(-1);
    stand_still();
    may_end = 1;
    pthread_join(worker, NULL);
    for (int i = 1; i < count; i++)
        use_library(arguments[i]);
    int *volatile nowhere = NULL;
    return *nowhere;
}
