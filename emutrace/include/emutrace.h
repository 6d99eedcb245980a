/* Adds a program's own spans, marks and counters to its trace. For C99 and C++; nothing to link.
 *
 *     emutrace_begin_with("request", "id=%d&path=%s", id, path);
 *     emutrace_counter("queue length", length);
 *     emutrace_end("request");
 *
 * Each call looks for a file that does not exist, so without emutrace it costs one failed syscall.
 * errno is kept. Define EMUTRACE_DISABLE to make no syscalls at all. */
#ifndef EMUTRACE_H
#define EMUTRACE_H

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { EMUTRACE_LONGEST = 512 }; /* of a message; what does not fit is left out */

#ifdef EMUTRACE_DISABLE
enum { EMUTRACE_IS_ENABLED = 0 };
#else
enum { EMUTRACE_IS_ENABLED = 1 };
#endif

/* QEMU 7.2 gives an x86-64 signal handler a misaligned stack, on which SSE code crashes. */
#if defined __x86_64__ && !defined EMUTRACE_DISABLE
#define EMUTRACE_SENDER __attribute__((force_align_arg_pointer, noinline, unused)) static
#else
#define EMUTRACE_SENDER static inline
#endif

/* Sends /.emutrace/VERB/NAME?ARGUMENTS. The last two may be NULL. */
EMUTRACE_SENDER void emutrace_send(const char *verb, const char *name, const char *arguments)
{
    if (!EMUTRACE_IS_ENABLED)
        return;
    char path[EMUTRACE_LONGEST] = "/.emutrace/";
    char *at = path + strlen(path), *const end = path + sizeof path - 5;
    const int saved = errno;
    while (*verb && at < end)
        *at++ = *verb++;
    if (name)
        *at++ = '/';
    for (; name && *name && at < end; name++) {
        if (*name == '%' || *name == '?') {
            memcpy(at, *name == '%' ? "%25" : "%3F", 3);
            at += 3;
        } else {
            *at++ = *name;
        }
    }
    if (arguments)
        *at++ = '?';
    while (arguments && *arguments && at < end)
        *at++ = *arguments++;
    *at = 0;
    const int is_absent = access(path, F_OK);
    (void)is_absent;
    errno = saved;
}

/* The format gives KEY=VALUE pairs, joined by &. In a value, write & as %26 and % as %25. */
__attribute__((format(printf, 3, 4))) EMUTRACE_SENDER void
emutrace_send_with(const char *verb, const char *name, const char *format, ...)
{
    if (!EMUTRACE_IS_ENABLED)
        return;
    char arguments[EMUTRACE_LONGEST];
    va_list values;
    va_start(values, format);
    vsnprintf(arguments, sizeof arguments, format, values);
    va_end(values);
    emutrace_send(verb, name, arguments);
}

/* Spans nest within a thread or a fibre. An end with a NULL name ends the innermost. */
static inline void emutrace_begin(const char *name) { emutrace_send("begin", name, NULL); }
static inline void emutrace_end(const char *name) { emutrace_send("end", name, NULL); }
static inline void emutrace_mark(const char *name) { emutrace_send("mark", name, NULL); }

#define emutrace_begin_with(name, ...) emutrace_send_with("begin", name, __VA_ARGS__)
#define emutrace_end_with(name, ...) emutrace_send_with("end", name, __VA_ARGS__)
#define emutrace_mark_with(name, ...) emutrace_send_with("mark", name, __VA_ARGS__)

static inline void emutrace_counter(const char *name, long long value)
{
    emutrace_send_with("counter", name, "value=%lld", value);
}

/* These act on the whole recording. To record nothing before the first start, use --paused. */
static inline void emutrace_start(void) { emutrace_send("start", NULL, NULL); }
static inline void emutrace_stop(void) { emutrace_send("stop", NULL, NULL); }

#endif
