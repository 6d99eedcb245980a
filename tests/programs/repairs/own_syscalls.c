/* Makes the syscalls that QEMU handles without its usual path. Exits with 0 if they worked. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int main(void)
{
    char code[8];
#if defined(__arm__)
    return syscall(__ARM_NR_cacheflush, code, code + 8, 0) ||
           syscall(__ARM_NR_get_tls) != (long)__builtin_thread_pointer();
#elif defined(__riscv)
    return syscall(SYS_riscv_flush_icache, code, code + 8, 0);
#else
    time_t (*vsyscall_time)(time_t *) = (void *)0xffffffffff600400;
    return vsyscall_time(NULL) < 1000000000;
#endif
}
