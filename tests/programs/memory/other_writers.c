/* Each variable is stored to by `fill`, and then changed by someone else. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, WRITABLE = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };
_Alignas(16) char signal_stack[1 << 16], thread_stack[1 << 16];
volatile int thread_id, lock;
pthread_mutex_t abandoned;

static void fill(volatile char *place, const char *name)
{
    *place = 1;
    printf("%s %p\n", name, (void *)place);
}

static void on_signal(int signal, siginfo_t *information, void *context)
{
    printf("frame %p\n", (void *)&information->si_signo);
}

static int end_at_once(void *unused)
{
    return 0;
}

static void *abandon(void *unused)
{
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&abandoned, &robust);
    pthread_mutex_lock(&abandoned);
    return NULL;
}

static void kernel(void)
{
    for (int at = sizeof signal_stack / 2; at < sizeof signal_stack; at += 4)
        *(volatile int *)(signal_stack + at) = 1;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);

    int shares = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
    thread_id = -1;
    clone(end_at_once, thread_stack + sizeof thread_stack,
          shares | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID, NULL, &thread_id, NULL, &thread_id);
    while (thread_id)
        usleep(1000);
    pthread_t thread;
    pthread_create(&thread, NULL, abandon, NULL);
    pthread_join(thread, NULL);
}

static void mappings(void)
{
    char *pages = mmap(NULL, 4 * PAGE, WRITABLE, PRIVATE, -1, 0);
    fill(pages, "mmap");
    mmap(pages, PAGE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0);
    fill(pages + PAGE, "madvise");
    madvise(pages + PAGE, PAGE, MADV_DONTNEED);
    fill(pages + 2 * PAGE, "kept");
    mremap(pages + 2 * PAGE, 2 * PAGE, PAGE, 0);
    fill((char *)sbrk(3 * PAGE) + 2 * PAGE, "brk");
    sbrk(-3 * PAGE);
    sbrk(3 * PAGE);
}

static void sharing(void)
{
    int file = memfd_create("shared", 0), segment = shmget(IPC_PRIVATE, PAGE, 0600);
    ftruncate(file, 2 * PAGE);
    char *inherited = mmap(NULL, PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    volatile char *mapped = mmap(NULL, 2 * PAGE, WRITABLE, MAP_SHARED, file, 0);
    fill(inherited, "inherited");
    fill(mapped + PAGE, "aliased");
    fill(shmat(segment, NULL, 0), "attached");
    fill(mapped, "unknown");
    fflush(stdout);
    if (!fork()) {
        *inherited = 2;
        *(char *)mmap(NULL, PAGE, WRITABLE, MAP_SHARED, file, PAGE) = 2;
        *(char *)shmat(segment, NULL, 0) = 2;
        _exit(0);
    }
    wait(NULL);
    shmctl(segment, IPC_RMID, NULL);
    write(file, "\3", 1);
    lock = *mapped;
}

int main(void)
{
    kernel();
    mappings();
    sharing();
    return __sync_bool_compare_and_swap(&lock, 0, 9);
}
