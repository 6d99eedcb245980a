#include "guest_memory.h"

#include <string.h>
#include <sys/uio.h>

#include "stream.h"

enum { STRING_STEP = 256 };

uintptr_t guest_base;
size_t (*read_virtual)(uint64_t address, void *buffer, size_t size);

size_t host_read(uintptr_t address, void *buffer, size_t size)
{
    /* By thread id: the process id stops working when the main thread has exited. */
    pid_t thread = self.traced ? (pid_t)self.slot->tid : syscall(SYS_gettid);
    struct iovec to = {buffer, size}, from = {(void *)address, size};
    ssize_t count = process_vm_readv(thread, &to, 1, &from, 1, 0);
    return count < 0 ? 0 : count;
}

uint64_t guest_unsigned(uint64_t value)
{
    return guest->word_size == 4 ? (uint32_t)value : value;
}

size_t guest_read(uint64_t address, void *buffer, size_t size)
{
    if (read_virtual)
        return read_virtual(address, buffer, size);
    return address ? host_read(guest_base + guest_unsigned(address), buffer, size) : 0;
}

bool guest_word(uint64_t array, size_t index, uint64_t *value)
{
    uint8_t bytes[8];
    size_t size = guest->word_size;
    if (!array || guest_read(array + index * size, bytes, size) != size)
        return false;
    *value = 0;
    for (size_t i = 0; i < size; i++)
        *value = *value << 8 | bytes[guest->big_endian ? i : size - 1 - i];
    return true;
}

ssize_t guest_string(uint64_t address, char *buffer, size_t limit)
{
    for (size_t done = 0; done < limit;) {
        size_t step = done < STRING_STEP ? STRING_STEP : PAGE;
        size_t count = guest_read(address + done, buffer + done,
                                  step < limit - done ? step : limit - done);
        if (!count)
            return -1;
        char *end = memchr(buffer + done, 0, count);
        if (end)
            return end - buffer;
        done += count;
    }
    return limit;
}
