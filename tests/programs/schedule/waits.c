/* Waits in every way for a time, or for another thread or process, and prints the seconds. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile int is_set;

static void show(const char *what, int result)
{
    static double last;
    int error = errno;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double seconds = now.tv_sec + now.tv_nsec / 1e9;
    if (what)
        printf("%s %d %.0f\n", what, result < 0 ? -error : result, seconds - last);
    last = seconds;
}

static void do_nothing(int number)
{
}

static void *set_later(void *nothing)
{
    is_set = 1;
    return nothing;
}

int main(int count, char **words)
{
    if (count > 1)
        return sleep(900);
    int ends[2], epoll = epoll_create1(0);
    sem_t *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(shared, 1, 0);
    if (pipe(ends))
        return 1;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    show(NULL, 0);

    show("sleep", sleep(100));
    struct pollfd row = {ends[0], POLLIN, POLLIN};
    int found = poll(&row, 1, 200000);
    show("poll", found + row.revents);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    found = select(ends[0] + 1, &set, NULL, NULL, &(struct timeval){299, 999999});
    show("select", found + FD_ISSET(ends[0], &set));
    show("epoll", epoll_wait(epoll, &(struct epoll_event){0}, 1, 400000));
    show("timed", sem_timedwait(shared, &(struct timespec){time(NULL) + 501, 0}));
    alarm(600);
    show("alarm", sem_wait(shared));

    pid_t child = fork();
    if (!child)
        _exit(sleep(700) + sem_post(shared) + sleep(800) + write(ends[1], "", 1));
    show("post", sem_wait(shared));
    show("read", read(ends[0], &found, 1));
    posix_spawn(&child, words[0], NULL, NULL, (char *[]){words[0], "sleeps", NULL}, NULL);
    show("wait", waitpid(child, NULL, 0) == child);

    pthread_t thread;
    pthread_create(&thread, NULL, set_later, NULL);
    while (!is_set)
        ;
    show("spin", pthread_join(thread, NULL));
}
