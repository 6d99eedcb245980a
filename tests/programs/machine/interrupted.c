/* A signal cuts one read short, and makes another start again. */
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

static int ends[2];

static void feed(int signal)
{
    write(ends[1], "x", signal == SIGALRM);
}

static void read_until_alarm(int flags)
{
    char byte;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = feed, .sa_flags = flags}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
    read(ends[0], &byte, 1);
}

int main(void)
{
    pipe(ends);
    read_until_alarm(SA_RESTART);
    read_until_alarm(0);
}
