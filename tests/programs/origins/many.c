/* Prints its limit on descriptors. Then children, one after each of the pauses that are given, load
 * and call so many libraries: 0.so, 1.so and so on. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void load_all(int count)
{
    for (int i = 0; i < count; i++) {
        char path[32];
        sprintf(path, "./%d.so", i);
        ((void (*)(void))dlsym(dlopen(path, RTLD_NOW), "enter"))();
    }
    exit(0);
}

int main(int count, char **words)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    dprintf(1, "%ld %ld\n", (long)limit.rlim_cur, (long)limit.rlim_max);
    for (int i = 2; i < count; i++) {
        if (fork() == 0)
            load_all(atoi(words[1]));
        wait(NULL);
        usleep(atoi(words[i]) * 1000);
    }
    return 0;
}
