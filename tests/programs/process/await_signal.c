/* Waits for the signal argv[1], and exits with 40 plus how often it came. Others kill it. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t count;

static void on_signal(int number)
{
    count++;
}

int main(int argc, char **argv)
{
    signal(atoi(argv[1]), on_signal);
    write(1, "ready\n", 6);
    while (!count)
        usleep(10000);
    usleep(100000); /* Time for a second copy to arrive. */
    return 40 + count;
}
