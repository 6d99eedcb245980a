/* In user mode, the guest's memory is part of our own. */
#undef _FORTIFY_SOURCE /* It would swap siglongjmp for a variant with rules about stacks. */
#include <setjmp.h>

#include "private.h"

enum { STRING_STEP = 256 };

uintptr_t guest_base;
void (*after_guest_write)(uint64_t address, uint64_t size);

/* We copy directly, and catch the fault. Seccomp filters may refuse process_vm_readv, and a guest
 * could see the descriptor of a pipe or of /proc/self/mem. */
static THREAD_LOCAL sigjmp_buf *volatile rescue;
static struct sigaction qemus_action[2]; /* for SIGSEGV and SIGBUS */
static sigset_t faults;
static bool (*is_hidden)(uint64_t address);

void hide_mappings(bool (*test)(uint64_t address))
{
    is_hidden = test;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    const struct sigaction *action = &qemus_action[number == SIGBUS];
    if (rescue && info->si_code > 0) {
        pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
        siglongjmp(*rescue, 1);
    } else if (action->sa_flags & SA_SIGINFO) {
        self.faulted_at = info->si_code > 0 ? (uintptr_t)info->si_addr - guest_base : 0;
        if (number == SIGSEGV && info->si_code == SEGV_ACCERR && is_hidden &&
            is_hidden(self.faulted_at))
            info->si_code = SEGV_MAPERR;
        action->sa_sigaction(number, info, context);
    } else {
        sigaction(number, action, NULL);
        raise(number);
    }
}

/* At the first copy, when QEMU has installed its own handlers for good. */
static void catch_faults(void)
{
    struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigfillset(&ours.sa_mask);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    sigaction(SIGSEGV, &ours, &qemus_action[0]);
    sigaction(SIGBUS, &ours, &qemus_action[1]);
}

/* Goes by the pages of `unsure`, which is one of the two, so as to tell how far it got. */
static size_t copy_until_fault(char *to, const char *from, size_t size, uintptr_t unsure)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_faults);
    sigset_t mask;
    pthread_sigmask(SIG_UNBLOCK, &faults, &mask);
    volatile size_t done = 0;
    sigjmp_buf target;
    if (!sigsetjmp(target, false)) {
        rescue = &target;
        while (done < size) {
            size_t step = smaller(size - done, PAGE - (unsure + done) % PAGE);
            memcpy(to + done, from + done, step);
            atomic_signal_fence(memory_order_seq_cst);
            done += step;
        }
    }
    rescue = NULL;
    if (sigismember(&mask, SIGSEGV) || sigismember(&mask, SIGBUS))
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return done;
}

size_t host_read(uintptr_t address, void *buffer, size_t size)
{
    return copy_until_fault(buffer, (const char *)address, size, address);
}

size_t guest_write(uint64_t address, const void *buffer, size_t size)
{
    if (qemu.is_system)
        return machine_write(address, buffer, size) ? size : 0;
    char *place = host_address(guest_unsigned(address));
    size_t count = address ? copy_until_fault(place, buffer, size, (uintptr_t)place) : 0;
    if (after_guest_write)
        after_guest_write(address, count);
    return count;
}

uint64_t guest_unsigned(uint64_t value)
{
    return guest_at_hand()->word_size == 4 ? (uint32_t)value : value;
}

size_t guest_read(uint64_t address, void *buffer, size_t size)
{
    return !address         ? 0
           : qemu.is_system ? machine_read(address, buffer, size)
                            : host_read(guest_base + guest_unsigned(address), buffer, size);
}

static bool read_number(uint64_t address, size_t size, uint64_t *value)
{
    uint64_t bytes = 0;
    if (!size || size > sizeof bytes || guest_read(address, &bytes, size) != size)
        return false;
    *value = guest->big_endian ? __builtin_bswap64(bytes) >> (64 - 8 * size) : bytes;
    return true;
}

uint64_t guest_number(uint64_t address, size_t size)
{
    uint64_t value;
    return read_number(address, size, &value) ? value : 0;
}

bool read_guest_word(uint64_t array, size_t index, uint64_t *value)
{
    size_t size = guest_at_hand()->word_size;
    return array && read_number(array + index * size, size, value);
}

uint64_t guest_word(uint64_t array, size_t index)
{
    uint64_t value;
    return read_guest_word(array, index, &value) ? value : 0;
}

bool guest_put(uint64_t address, uint64_t value, size_t size)
{
    uint64_t bytes = guest->big_endian ? __builtin_bswap64(value) >> (64 - 8 * size) : value;
    return guest_write(address, &bytes, size) == size;
}

ssize_t guest_string(uint64_t address, char *buffer, size_t limit)
{
    for (size_t done = 0; done < limit;) {
        size_t step = done < STRING_STEP ? STRING_STEP : PAGE;
        size_t count = guest_read(address + done, buffer + done, smaller(step, limit - done));
        if (!count)
            return -1;
        char *end = memchr(buffer + done, 0, count);
        if (end)
            return end - buffer;
        done += count;
    }
    return limit;
}
