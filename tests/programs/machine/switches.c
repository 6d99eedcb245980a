/* Prints how many context switches the kernel counted between two calls of counted. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static __attribute__((noipa)) long counted(int file)
{
    static char text[16384];
    text[pread(file, text, sizeof text - 1, 0)] = 0;
    return atol(strstr(text, "ctxt ") + 5);
}

static void *nap(void *unused)
{
    for (int i = 0; i < 50; i++) {
        usleep(300);
        for (volatile int spin = 0; spin < 3000; spin++)
            ;
    }
    return unused;
}

int main(void)
{
    int file = open("/proc/stat", O_RDONLY);
    pthread_t threads[3];
    long before = counted(file);
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, nap, NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    printf("%ld\n", counted(file) - before);
}
