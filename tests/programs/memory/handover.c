/* Threads write in turn, ordered by flags alone. The first is far ahead on its clock. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

volatile int spaced, unread, checked;
atomic_int turn;

/* Fills the time with slow instructions, which are recorded in few words. */
static void await(int wanted)
{
    for (long double x = 1.5; turn != wanted;)
        __asm__ volatile(".rept 200; fsin; .endr" : "+t"(x));
}

static void *first_writer(void *unused)
{
    for (volatile int i = 0; i < 200000; i++)
        ;
    spaced = 1;
    getppid();
    turn = 1;
    await(2);
    unread = checked = 1;
    turn = 3;
    await(4);
    return unused;
}

static void last_writer(void)
{
    while (turn != 1)
        usleep(50000);
    getppid();
    spaced = 2;
    turn = 2;
    await(3);
    unread = checked = 2;
    turn = 4;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, first_writer, NULL);
    last_writer();
    pthread_join(thread, NULL);
    return checked != 2;
}
