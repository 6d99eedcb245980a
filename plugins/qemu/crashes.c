/* What QEMU does when the guest crashes, and when it does so itself. */
#undef _FORTIFY_SOURCE /* It would define open and fprintf. */
#undef NDEBUG          /* for __assert_fail */
#include <assert.h>
#include <fnmatch.h>
#include <stdarg.h>

#include "private.h"

static int (*create_core)(void);
static void (*tell)(const char *where, const char *what);

/* ---- The guest ---- */

static int on_open(const char *path, int flags, mode_t mode)
{
    bool is_core = is_delivering_signals() && fnmatch("qemu_*.core", path, 0) == 0;
    return is_core ? create_core() : open(path, flags, mode);
}

static int print_unless_crash(FILE *file, const char *format, va_list values)
{
    bool is_crash = is_delivering_signals() && (strstr(format, "qemu: uncaught target signal") ||
                                                strstr(format, "unable to dump"));
    return is_crash ? 0 : vfprintf(file, format, values);
}

static int on_checked_fprintf(FILE *file, UNUSED int level, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int count = print_unless_crash(file, format, values);
    va_end(values);
    return count;
}

static int on_fprintf(FILE *file, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int count = print_unless_crash(file, format, values);
    va_end(values);
    return count;
}

bool redirect_cores(int (*create)(void))
{
    create_core = create;
    bool has_checked = DETOUR({"__fprintf_chk", on_checked_fprintf});
    return DETOUR({"open", on_open}, {"fprintf", on_fprintf}) || has_checked;
}

/* ---- QEMU ---- */

static void on_assert_fail(const char *assertion, const char *file, unsigned line,
                           const char *function)
{
    tell(function, assertion);
    __assert_fail(assertion, file, line, function);
}

static void on_glib_assertion(const char *domain, const char *file, int line, const char *function,
                              const char *assertion)
{
    tell(function, assertion ?: "code should not be reached");
    __typeof__(on_glib_assertion) *original = QEMU_SYMBOL("g_assertion_message_expr");
    original(domain, file, line, function, assertion);
}

static void on_abort(void)
{
    tell("abort", "see its message");
    abort();
}

bool watch_own_crashes(void (*told)(const char *where, const char *what))
{
    tell = told;
    return DETOUR({"__assert_fail", on_assert_fail}, {"abort", on_abort},
                  {"g_assertion_message_expr", on_glib_assertion});
}
