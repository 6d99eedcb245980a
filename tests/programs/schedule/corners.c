/* Correct waits that a scheduler could take for a deadlock, or end too early. */
#define _GNU_SOURCE
#include <errno.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LONG = 1050 };

static void tell(const char *what, long result)
{
    static time_t last;
    long seconds = last ? (time(0) - last) / 100 * 100 : 0;
    printf("%s %ld %ld\n", what, result < 0 ? -errno : result, seconds);
    fflush(stdout);
    last = time(0);
}

static struct timespec after(clockid_t clock, int seconds)
{
    struct timespec now;
    clock_gettime(clock, &now);
    now.tv_sec += seconds;
    return now;
}

static void use_sockets(void)
{
    struct sockaddr_in port = {AF_INET, htons(4000), {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, (void *)&port, sizeof port) || listen(server, 1) ||
        connect(near, (void *)&port, sizeof port))
        return;
    int far = accept(server, NULL, NULL);
    char bytes[2];
    long count = 0;
    for (int i = 0; i < 3; i++) { /* The second byte waits for a delayed acknowledgement. */
        count += write(near, "a", 1) + write(near, "b", 1) + recv(far, bytes, 2, MSG_WAITALL);
        count += write(far, "c", 1) + read(near, bytes, 1);
    }
    tell("tcp", count);
    setsockopt(far, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){LONG}, sizeof(struct timeval));
    tell("receive", read(far, bytes, 1));
}

static void use_timers(void)
{
    long count = 0;
    int file = timerfd_create(CLOCK_MONOTONIC, 0);
    struct itimerspec soon = {{LONG}, after(CLOCK_MONOTONIC, LONG)};
    timerfd_settime(file, TFD_TIMER_ABSTIME, &soon, NULL);
    for (int i = 0; i < 2; i++)
        tell("timerfd", read(file, &count, sizeof count));
    close(file);

    timer_t timer;
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), sigprocmask(SIG_BLOCK, &alarm, NULL);
    timer_create(CLOCK_REALTIME, NULL, &timer);
    timer_settime(timer, TIMER_ABSTIME, &(struct itimerspec){{0}, after(CLOCK_REALTIME, LONG)}, NULL);
    tell("timer", sigwaitinfo(&alarm, NULL));
}

static void *run_true(void *nothing)
{
    execl("/bin/true", "true", NULL);
    return nothing;
}

static void use_processes(void)
{
    int status;
    pid_t child = fork();
    if (!child)
        raise(SIGSTOP), _exit(7);
    waitpid(child, &status, WUNTRACED);
    kill(child, SIGCONT);
    waitpid(child, &status, 0);
    tell("stopped", WEXITSTATUS(status));
    if (!(child = fork()))
        pthread_create(&(pthread_t){0}, NULL, run_true, NULL), pause();
    waitpid(child, &status, 0);
    tell("exec", status);
}

int main(void)
{
    tell("start", 0);
    use_sockets();
    struct timespec end = after(CLOCK_REALTIME, LONG);
    mqd_t queue = mq_open("/queue", O_RDWR | O_CREAT, 0600, &(struct mq_attr){0, 1, 1});
    tell("queue", mq_timedreceive(queue, &(char){0}, 1, NULL, &end));
    use_processes();
    use_timers();
}
