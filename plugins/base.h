/* What every file of the plugin needs. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "arena.h"

#define UNUSED __attribute__((unused))
#define RARE __attribute__((noinline, cold))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define PUBLISH(field, value) atomic_store_explicit(&(field), value, memory_order_release)

enum { PAGE = 4096 };       /* the smallest that any guest has */
enum { PATIENCE_MS = 100 }; /* between checks that whoever we wait for still lives */
enum { MAX_ERRNO = 4095, LINK_BYTES = 40 };

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t whole_pages(uint64_t size)
{
    return (size + PAGE - 1) & -(uint64_t)PAGE;
}

static inline bool is_error(int64_t syscall_result)
{
    return syscall_result < 0 && syscall_result >= -MAX_ERRNO;
}

/* Prints one line, and ends QEMU. */
_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The number after the first `name` in `text`, or the fallback. */
long number_after(const char *name, const char *text, long fallback);
/* That of the first pattern which an instruction fits. */
uint32_t verdict_on(const uint8_t *bytes, size_t size, const struct pattern *);

/* Reads a one-line file of /proc, without its newline. If it can't, `text` stays as it is. */
bool read_line(const char *path, char *text, size_t size);
const char *link_to_descriptor(int descriptor, char link[LINK_BYTES]);
/* Gives the path's length, which is 0 if there is no /proc. */
size_t path_of_descriptor(int descriptor, char path[PATH_MAX]);
