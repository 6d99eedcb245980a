/* Leaves a child that works once its input ends. The child's main thread is gone by then. */
#include <pthread.h>
#include <unistd.h>

__attribute__((noinline)) void *outlive(void *unused)
{
    char c;
    while (read(0, &c, 1) > 0)
        ;
    usleep(200000);
    write(1, "done\n", 5);
    return NULL;
}

int main(void)
{
    pthread_t thread;
    if (fork() == 0) {
        pthread_create(&thread, NULL, outlive, NULL);
        pthread_exit(NULL);
    }
    return 3;
}
