/* A call that the kernel ends after a time is given no timeout. When virtual time has reached it,
 * the dispatcher interrupts the call, and we give it the result of a timeout. */
#include <sys/socket.h>

#include "scheduler.h"

enum { MILLISECOND = 1000000 };

enum unit { MILLISECONDS, TIMESPEC, TIMEVAL, TIME_OF_DAY, RECEIVE_OPTION, SEND_OPTION };
enum outcome { NO_EVENTS, EMPTY_POLL, EMPTY_SETS, TRY_AGAIN, TIMED_OUT };

static const struct timed {
    const char *names;
    uint8_t argument, unit, outcome;
} TIMED[] = {
    {"poll", 2, MILLISECONDS, EMPTY_POLL},
    {"ppoll ppoll_time64", 2, TIMESPEC, EMPTY_POLL},
    {"select _newselect", 4, TIMEVAL, EMPTY_SETS},
    {"pselect6 pselect6_time64", 4, TIMESPEC, EMPTY_SETS},
    {"epoll_wait epoll_pwait", 3, MILLISECONDS, NO_EVENTS},
    {"epoll_pwait2", 3, TIMESPEC, NO_EVENTS},
    {"rt_sigtimedwait rt_sigtimedwait_time64", 2, TIMESPEC, TRY_AGAIN},
    {"semtimedop semtimedop_time64", 3, TIMESPEC, TRY_AGAIN},
    {"mq_timedsend mq_timedreceive mq_timedsend_time64 mq_timedreceive_time64", 4, TIME_OF_DAY,
     TIMED_OUT},
    /* A socket keeps its own timeout too, so that one may come first. */
    {"read readv recv recvfrom recvmsg accept accept4", 0, RECEIVE_OPTION, TRY_AGAIN},
    {"write writev send sendto sendmsg", 0, SEND_OPTION, TRY_AGAIN},
};

static THREAD_LOCAL struct {
    const struct timed *how; /* NULL unless the timeout was taken */
    uint64_t deadline;
} current;

static const struct timed *how_timed(const struct call *call)
{
    size_t length = strlen(call->name);
    for (const struct timed *each = TIMED;; each++)
        for (const char *at = each->names; (at = strstr(at, call->name)); at++)
            if ((at == each->names || at[-1] == ' ') && (!at[length] || at[length] == ' '))
                return each;
}

static uint64_t deadline_of_socket(int socket, int option)
{
    struct timeval time = {0};
    if (schedule->has_socket_options)
        getsockopt(socket, SOL_SOCKET, option, &time, &(socklen_t){sizeof time});
    uint64_t wait = time.tv_sec * 1000ull * MILLISECOND + time.tv_usec * 1000;
    return wait ? deadline_after(wait) : 0;
}

static void before_socket_option(UNUSED struct call *call)
{
    schedule->has_socket_options = true;
}

/* 0 for none, or for one that needs no waiting. */
static uint64_t deadline_of(const struct call *call, const struct timed *how)
{
    uint64_t given = call->arguments[how->argument];
    if (how->unit >= RECEIVE_OPTION)
        return deadline_of_socket(given, how->unit == SEND_OPTION ? SO_SNDTIMEO : SO_RCVTIMEO);
    if (how->unit == TIME_OF_DAY)
        return given ? deadline_at(call, given, true, CLOCK_REALTIME) : 0;
    if (how->unit == MILLISECONDS)
        return (int)given > 0 ? deadline_after((uint64_t)(int)given * MILLISECOND) : 0;
    uint64_t deadline = given ? deadline_at(call, given, false, CLOCK_MONOTONIC) : 0;
    if (deadline && how->unit == TIMEVAL)
        deadline += 999 * guest_word(given, 1);
    return deadline > schedule->now + 1 ? deadline : 0;
}

static void before_call(struct call *call)
{
    const struct timed *how = how_timed(call);
    bool is_indirect = is_call_of(call, "select") && guest->word_size == 4;
    current.how = NULL;
    if (is_indirect || !(current.deadline = runner->deadline = deadline_of(call, how)))
        return;
    current.how = how;
    if (how->unit < RECEIVE_OPTION)
        call->arguments[how->argument] = how->unit == MILLISECONDS ? -1 : 0;
}

static void clear(uint64_t address, uint64_t size)
{
    static const uint8_t ZEROS[PAGE];
    for (uint64_t done = 0; address && done < size; done += PAGE)
        guest_write(address + done, ZEROS, smaller(size - done, PAGE));
}

/* Linux's select says how much time was left. */
static void after_call(struct call *call)
{
    enum { POLL_ROW = 8, RETURNED_EVENTS = 6, SECOND = 1000 * MILLISECOND };
    const struct timed *how = current.how;
    const uint64_t *given = call->arguments;
    size_t word = guest->word_size, size = strstr(call->name, "64") ? 8 : word;
    uint64_t left = current.deadline - smaller(current.deadline, schedule->now);
    if (how && how->outcome == EMPTY_SETS && call->result != RESULT_RESTART) {
        guest_put(given[how->argument], left / SECOND, size);
        left = left % SECOND / (how->unit == TIMEVAL ? 1000 : 1);
        guest_put(given[how->argument] + size, left, size);
    }
    if (!how || runner->woken_by != WOKEN_BY_CLOCK || call->result != -EINTR)
        return;
    call->result = how->outcome == TRY_AGAIN ? -EAGAIN : how->outcome == TIMED_OUT ? -ETIMEDOUT : 0;
    for (uint32_t i = 0; how->outcome == EMPTY_POLL && i < (uint32_t)given[1]; i++)
        clear(given[0] + i * POLL_ROW + RETURNED_EVENTS, POLL_ROW - RETURNED_EVENTS);
    for (int set = 1; how->outcome == EMPTY_SETS && set <= 3; set++)
        clear(given[set], ((uint32_t)given[0] + 8 * word - 1) / (8 * word) * word);
}

void model_timeouts(void)
{
    allow_interruptions();
    intercept("setsockopt", before_socket_option, NULL);
    for (size_t i = 0; i < sizeof TIMED / sizeof *TIMED; i++)
        intercept(TIMED[i].names, before_call, after_call);
}
