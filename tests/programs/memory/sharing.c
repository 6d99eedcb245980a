/* A counter that a thread and a forked child change too, and a page that is mapped twice. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 64 << 20 };
volatile int counter;
volatile long inherited, spun;

static void step(int by)
{
    counter += by;
}

static void *in_thread(void *unused)
{
    step(10);
    for (int i = 0; i < 400000; i++)
        spun++;
    return unused;
}

int main(void)
{
    pthread_t thread;
    inherited = 0x1122334455667788;
    step(1);
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    if (!fork()) {
        step(100);
        _exit(0);
    }
    wait(NULL);
    inherited = 0;
    step(-20);

    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    volatile char *page = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    page[0] = 1;
    munmap((char *)page + LARGE / 2, LARGE / 2);
    mmap((char *)page, 4096, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0);
    page[1] = 2;
    printf("%p\n", (void *)page);
    return 0;
}
