/* One thread runs far ahead. Of two that lag, one makes syscalls that wait for nobody, and then
 * waits for the other in each way that there is. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, used))

static int data[2], pair[2], tcp[2], unrelated[2], counter;
static sem_t semaphore, unused_semaphore;
static volatile int is_ahead, step;
static pthread_t waiter;
static char buffer[1 << 17];

static void spin(int rounds)
{
    for (volatile int i = 0; i < rounds; i++)
        ;
}

static void *run_ahead(void *nothing)
{
    spin(5000000);
    write(unrelated[1], "x", 1);
    sem_post(&unused_semaphore);
    is_ahead = 1;
    read(unrelated[0], buffer, 1), read(unrelated[0], buffer, 1);
    is_ahead = 0;
    return nothing;
}

static NAMED void wait_for_nobody(void)
{
    struct pollfd empty = {data[0], POLLIN, 0};
    int zero = open("/dev/zero", O_RDWR), own = open("/proc/self/exe", O_RDONLY), word = 0;
    getppid();
    sched_yield();
    read(zero, buffer, 1), write(zero, buffer, 1), read(own, buffer, 1), close(own);
    syscall(SYS_futex, &word, 1, 1);
    poll(&empty, 1, 0), poll(&empty, 1, 1);
    write(data[1], "x", 1), read(data[0], buffer, 1);
    usleep(1000);
}

static NAMED void on_pipe(void) { read(data[0], buffer, 1); }
static NAMED void on_socket_pair(void) { recv(pair[0], buffer, 1, 0); }
static NAMED void on_tcp(void) { recv(tcp[0], buffer, 1, 0); }
static NAMED void on_eventfd(void) { read(counter, buffer, 8); }
static NAMED void on_futex(void) { sem_wait(&semaphore); }
static NAMED void on_full_pipe(void) { write(data[1], buffer, sizeof buffer); }
static NAMED void on_signal(void) { pause(); }
static NAMED void on_end_of_file(void) { read(data[0], buffer, 1); }

static NAMED void on_epoll(void)
{
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, pair[0], &event);
    epoll_wait(set, &event, 1, -1);
}

static void ignore(int signal) { (void)signal; }
static void end_pipe(void) { write(data[1], "x", 1); }
static void end_socket_pair(void) { send(pair[1], "x", 1, 0); }
static void end_tcp(void) { send(tcp[1], "x", 1, 0); }
static void end_eventfd(void) { eventfd_write(counter, 1); }
static void end_futex(void) { sem_post(&semaphore); }
static void end_signal(void) { pthread_kill(waiter, SIGUSR1); }
static void end_file(void) { close(data[1]); }

static void end_full_pipe(void)
{
    for (size_t left = sizeof buffer; left;)
        left -= read(data[0], buffer, left);
}

static const struct {
    void (*wait)(void), (*end)(void);
} WAYS[] = {{on_pipe, end_pipe},         {on_socket_pair, end_socket_pair}, {on_tcp, end_tcp},
            {on_eventfd, end_eventfd},   {on_futex, end_futex},  {on_full_pipe, end_full_pipe},
            {on_epoll, end_socket_pair}, {on_signal, end_signal}, {on_end_of_file, end_file}};
enum { WAY_COUNT = sizeof WAYS / sizeof *WAYS };

static void await_sleep(const char *status_file)
{
    for (int asleep = 0; asleep < 3; usleep(2000)) {
        int file = open(status_file, O_RDONLY);
        char text[512] = "", *at = text + read(file, text, sizeof text);
        close(file);
        while (*--at != ')')
            ;
        asleep = at[2] == 'S' ? asleep + 1 : 0;
    }
}

static NAMED void wake(int way)
{
    WAYS[way].end();
}

static void *end_waits(void *status_file)
{
    for (int way = 0; way < WAY_COUNT; way++) {
        while (step != way + 1)
            usleep(1000);
        await_sleep(status_file);
        spin(50000);
        wake(way);
    }
    while (step <= WAY_COUNT)
        usleep(1000);
    await_sleep(status_file);
    write(unrelated[1], "x", 1); /* The thread that is ahead ends while this one is being joined. */
    while (is_ahead)
        usleep(1000);
    usleep(20000);
    spin(50000);
    return NULL;
}

static NAMED void on_thread(pthread_t thread) { pthread_join(thread, NULL); }
static NAMED void on_child(void) { wait(NULL); }
static NAMED void in_child(void) { spin(50000); }

static void connect_over_loopback(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, &address, sizeof address), listen(listener, 1);
    getsockname(listener, &address, &(socklen_t){sizeof address});
    connect(tcp[1] = socket(AF_INET, SOCK_STREAM, 0), &address, sizeof address);
    tcp[0] = accept(listener, NULL, NULL);
}

int main(void)
{
    pthread_t ahead, waker;
    char status_file[] = "/proc/self/task/0000000/stat", *at = status_file + 16;
    __builtin_sprintf(at, "%d/stat", getpid());
    pipe(data), pipe(unrelated), socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    counter = eventfd(0, 0), waiter = pthread_self();
    connect_over_loopback();
    sem_init(&semaphore, 0, 0), sem_init(&unused_semaphore, 0, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL);
    pthread_create(&ahead, NULL, run_ahead, NULL);
    while (!is_ahead)
        usleep(10000);
    wait_for_nobody();
    pthread_create(&waker, NULL, end_waits, status_file);
    for (int way = 0; way < WAY_COUNT; way++) {
        step = way + 1;
        WAYS[way].wait();
    }
    step++;
    on_thread(waker);
    if (!fork())
        in_child(), _exit(0);
    on_child();
    return 0;
}
