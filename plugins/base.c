#include "base.h"

#include <stdarg.h>

enum { OWN_FAILURE = 125 };

void give_up(const char *format, ...)
{
    char reason[256];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    fprintf(stderr, "emutrace: %s\n", reason);
    _exit(OWN_FAILURE);
}

/* Not strtol: new C libraries redirect it to a symbol that a fetched QEMU's library lacks. */
long number_after(const char *name, const char *text, long fallback)
{
    const char *digit = text ? strstr(text, name) : NULL;
    if (!digit)
        return fallback;
    long number = 0;
    for (digit += strlen(name); *digit >= '0' && *digit <= '9'; digit++)
        number = number * 10 + (*digit - '0');
    return number;
}

uint32_t verdict_on(const uint8_t *bytes, size_t size, const struct pattern *pattern)
{
    uint32_t word = 0;
    for (size_t i = 0; i < size && i < sizeof word; i++)
        word |= (uint32_t)bytes[i] << 8 * i;
    while ((word & pattern->mask) != pattern->value) /* The list ends in one that fits all. */
        pattern++;
    return pattern->verdict;
}

bool read_line(const char *path, char *text, size_t size)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = read(file, text, size);
    close(file);
    if (count > 0)
        text[count - 1] = 0;
    return count > 0;
}

const char *link_to_descriptor(int descriptor, char link[LINK_BYTES])
{
    snprintf(link, LINK_BYTES, "/proc/thread-self/fd/%d", descriptor);
    return link;
}

size_t path_of_descriptor(int descriptor, char path[PATH_MAX])
{
    char link[LINK_BYTES];
    ssize_t length = readlink(link_to_descriptor(descriptor, link), path, PATH_MAX - 1);
    path[length = length < 0 ? 0 : length] = 0;
    return length;
}
