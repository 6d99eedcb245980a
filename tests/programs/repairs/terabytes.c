/* Uses mappings of terabytes as runtimes do, and prints what it sees. */
#define _GNU_SOURCE
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TB (1ul << 40)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define WRITABLE (PROT_READ | PROT_WRITE)

static sigjmp_buf after_fault;
static int ends[2];

static void on_fault(int signal, siginfo_t *info, void *context)
{
    siglongjmp(after_fault, info->si_code);
}

/* Tries the program's own stores, and a syscall's. */
static void probe(const char *what, char *at)
{
    char got;
    write(ends[1], "x", 1);
    int is_filled = read(ends[0], at, 1) == 1;
    if (!is_filled)
        read(ends[0], &got, 1);
    int fault = sigsetjmp(after_fault, 1);
    if (!fault)
        memset(at, 0, 8192);
    printf("%s: %s, %s\n", what, is_filled ? "read" : "EFAULT",
           !fault ? "stored" : fault == SEGV_MAPERR ? "unmapped" : "protected");
}

static void list(char *start, char *end)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512], access[5], *from, *to;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%p-%p %4s", &from, &to, access) == 3 && from > start && to < end)
            printf("listed: %lx-%lx %s\n", from - start, to - start, access);
    fclose(maps);
}

__attribute__((used, section("one"))) static int give_one(void) { return 1; }
__attribute__((used, section("two"))) static int give_two(void) { return 2; }
extern char __start_one[], __stop_one[], __start_two[], __stop_two[];

static int run_copy(char *at, char *start, char *end)
{
    memcpy(at, start, end - start);
    __builtin___clear_cache(at, at + (end - start));
    return ((int (*)(void))at)();
}

int main(void)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    pipe(ends);
    char *base = mmap(NULL, 32 * TB, PROT_NONE, PRIVATE, -1, 0), *middle = base + 9 * TB + 4096;
    probe("reserved", middle);
    mprotect(base + TB, 16 * TB, WRITABLE);
    probe("opened", middle);
    probe("past it", base + 17 * TB);
    mprotect(middle, 8192, PROT_READ);
    probe("closed again", middle);
    probe("its neighbour", middle + 8192);
    list(base, base + 32 * TB);

    base[2 * TB] = base[5 * TB] = 7;
    madvise(base + TB, 3 * TB, MADV_DONTNEED);
    printf("dropped: %d, kept: %d\n", base[2 * TB], base[5 * TB]);
    char *moved = mremap(base + 4 * TB, 2 * TB, 4 * TB, MREMAP_MAYMOVE | MREMAP_FIXED, base + 20 * TB);
    printf("moved: %d\n", moved[TB]);
    probe("grown", moved + 3 * TB);
    probe("left", base + 5 * TB);

    char *code = base + 26 * TB;
    mmap(code - TB, 2 * TB, WRITABLE | PROT_EXEC, PRIVATE | MAP_FIXED, -1, 0);
    printf("code: %d", run_copy(code, __start_one, __stop_one));
    printf(" %d", run_copy(code, __start_two, __stop_two));
    mmap(code - TB, 2 * TB, WRITABLE | PROT_EXEC, PRIVATE | MAP_FIXED, -1, 0);
    printf(" %d\n", run_copy(code, __start_one, __stop_one));

    fflush(stdout);
    if (!fork()) {
        probe("in a child", base + 12 * TB);
        return 0;
    }
    wait(NULL);
    munmap(base, 32 * TB);
    probe("unmapped", middle + 8192);

    /* QEMU never uses an address twice. */
    for (int i = 0; i < 1000; i++)
        munmap(mmap(NULL, 1 << 29, WRITABLE, PRIVATE, -1, 0), 1 << 29);
    return 0;
}
