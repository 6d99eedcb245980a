/* Says whether something outside the run may end a syscall's sleep. Only if nothing can is it right
 * to let time leap, or to call it a deadlock. */
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include "scheduler.h"

enum { POLL_ROW = 8 };

static bool watches_outside;     /* with epoll */
static THREAD_LOCAL bool polls_outside; /* in this call */

/* One of the run's own pipes leads nowhere else, and neither does its event or timer. */
static bool leads_outside(int descriptor)
{
    struct stat file;
    if (fstat(descriptor, &file))
        return false;
    if (S_ISSOCK(file.st_mode) && schedule->has_sockets)
        return true;
    for (int i = 0; i < 3; i++)
        if (schedule->plan.given_files[i] == file.st_ino)
            return true;
    return S_ISCHR(file.st_mode) || (S_ISFIFO(file.st_mode) && major(file.st_dev));
}

static void before_socket(UNUSED struct call *call)
{
    schedule->has_sockets = true;
}

static void before_watching(struct call *call)
{
    watches_outside |= leads_outside(call->arguments[2]);
}

static void before_poll(struct call *call)
{
    polls_outside = false;
    for (uint32_t i = 0; i < smaller(call->arguments[1], FD_SETSIZE) && !polls_outside; i++)
        polls_outside = leads_outside(guest_number(call->arguments[0] + i * POLL_ROW, sizeof(int)));
}

static void before_select(struct call *call)
{
    unsigned bits = 8 * guest->word_size;
    polls_outside = false;
    for (int set = 1; set <= 3; set++)
        for (uint32_t at = 0; at < smaller((uint32_t)call->arguments[0], FD_SETSIZE); at += bits)
            for (uint64_t it = guest_word(call->arguments[set], at / bits); it; it &= it - 1)
                polls_outside |= leads_outside(at + __builtin_ctzll(it));
}

static void before_epoll(UNUSED struct call *call)
{
    polls_outside = watches_outside;
}

/* No namespace closes this way to a hypervisor. */
static void before_isolated_socket(struct call *call)
{
    if ((int)call->arguments[0] == AF_VSOCK)
        skip_call(call, -EAFNOSUPPORT);
    schedule->has_sockets |= call->arguments[0] == AF_INET || call->arguments[0] == AF_INET6;
}

static bool awaits_acknowledgement(const char *table)
{
    FILE *file = fopen(table, "re");
    enum { FULL_WINDOW = 4 };
    char row[256], queued[9], timer;
    bool awaits = false;
    while (file && !awaits && fgets(row, sizeof row, file))
        awaits = sscanf(row, "%*s %*s %*s %*s %8s:%*s 0%c", queued, &timer) == 2 &&
                 strcmp(queued, "00000000") && timer != '0' + FULL_WINDOW;
    if (file)
        fclose(file);
    return awaits;
}

/* Even on loopback, TCP holds data back until a real timer of the kernel's has fired. */
bool has_packets_in_flight(void)
{
    return schedule->plan.is_isolated && schedule->has_sockets &&
           (awaits_acknowledgement("/proc/net/tcp") || awaits_acknowledgement("/proc/net/tcp6"));
}

static void after_isolated_open(struct call *call)
{
    struct stat file;
    char path[PATH_MAX];
    if (call->result < 0 || fstat(call->result, &file) || !S_ISREG(file.st_mode) || !file.st_size ||
        fcntl(call->result, F_GETFL) & (O_WRONLY | O_PATH))
        return;
    size_t size = path_of_descriptor(call->result, path) + 1, used = schedule->opened_bytes;
    if (used + size > OPENED_BYTES || memmem(schedule->opened, used, path, size))
        return;
    memcpy(schedule->opened + used, path, size);
    schedule->opened_bytes += size;
}

void watch_outside(void)
{
    if (schedule->plan.is_isolated && keeps_inputs)
        intercept("open openat openat2", NULL, after_isolated_open);
    if (schedule->plan.is_isolated)
        return intercept("socket", before_isolated_socket, NULL);
    intercept("socket socketcall", before_socket, NULL);
    intercept("epoll_ctl", before_watching, NULL);
    intercept("poll ppoll ppoll_time64", before_poll, NULL);
    intercept("select _newselect pselect6 pselect6_time64", before_select, NULL);
    intercept("epoll_wait epoll_pwait epoll_pwait2", before_epoll, NULL);
}

enum outside outside_of(int64_t number, const uint64_t arguments[6])
{
    unsigned waits = rule_for(number)->waits;
    if (schedule->plan.is_isolated || waits & (WAIT_CHILD | WAIT_CHILD_INFO | WAIT_FUTEX))
        return OUTSIDE_NOTHING;
    if (waits & WAIT_POLLS)
        return polls_outside ? OUTSIDE_INPUT : OUTSIDE_SIGNAL;
    if (waits & (WAIT_READS | WAIT_WRITES))
        return leads_outside(arguments[0]) ? OUTSIDE_INPUT : OUTSIDE_NOTHING;
    return waits & (WAIT_BLOCKS | WAIT_FCNTL | WAIT_SOCKETCALL) ? OUTSIDE_INPUT : OUTSIDE_SIGNAL;
}
