/* Alarms, POSIX timers and timerfds, in virtual time. The kernel's own stay unset, and the
 * dispatcher does what they would. One that can't be modelled is real. */
#include <sys/ioctl.h>
#include <sys/timerfd.h>

#include "scheduler.h"

enum { SECOND = 1000000000, MOST_TIMERS = 32 /* QEMU's limit */ };
enum { PIDFD_OPEN = 434, PIDFD_GETFD = 438 }; /* on every architecture */

#define SET_TICKS _IOW('T', 0, uint64_t)

static uint64_t from_timespec(struct timespec time)
{
    return smaller(time.tv_sec, 4 * LONGEST_WAIT / SECOND) * SECOND + time.tv_nsec;
}

static struct timespec as_timespec(uint64_t nanoseconds)
{
    return (struct timespec){nanoseconds / SECOND, nanoseconds % SECOND};
}

/* An absolute time shows by its size which clock it is of. */
static uint64_t wait_of(const struct itimerspec *new, bool is_absolute)
{
    uint64_t time = from_timespec(new->it_value);
    if (!time || !is_absolute)
        return time;
    uint64_t now = virtual_time(time > schedule->plan.epoch / 2 ? CLOCK_REALTIME : CLOCK_MONOTONIC);
    return time > now ? time - now : 1;
}

/* False if there is no room for it. */
static bool exchange(struct virtual_alarm wanted, const struct itimerspec *new, bool is_absolute,
                     struct itimerspec *old)
{
    struct virtual_alarm *own = NULL;
    for (struct virtual_alarm *it = schedule->alarms; it < schedule->alarms + MOST_ALARMS; it++)
        if (it->deadline ? it->pid == runner->pid && it->kind == wanted.kind && it->id == wanted.id
                         : !own)
            own = it;
    if (!own)
        return false;
    uint64_t left = own->deadline ? own->deadline - smaller(own->deadline - 1, schedule->now) : 0;
    if (old)
        *old = (struct itimerspec){as_timespec(left ? own->interval : 0), as_timespec(left)};
    if (new) {
        uint64_t wait = wait_of(new, is_absolute);
        *own = wanted;
        own->pid = runner->pid, own->deadline = wait ? deadline_after(wait) : 0;
        own->interval = smaller(from_timespec(new->it_interval), LONGEST_WAIT);
    }
    return true;
}

static const struct itimerspec NO_TIME;

static bool is_valid(const struct itimerspec *time)
{
    return time && (unsigned long)time->it_value.tv_nsec < SECOND && time->it_value.tv_sec >= 0 &&
           (unsigned long)time->it_interval.tv_nsec < SECOND && time->it_interval.tv_sec >= 0;
}

static struct itimerspec *for_the_kernel(const struct itimerspec *new, bool is_absolute,
                                         struct itimerspec *relative)
{
    schedule->has_real_timers = true;
    *relative = (struct itimerspec){new->it_interval, as_timespec(wait_of(new, is_absolute))};
    return relative;
}

static bool exchange_alarm(const struct itimerspec *new, struct itimerspec *old)
{
    return exchange((struct virtual_alarm){.signal = SIGALRM}, new, false, old);
}

/* ---- timerfd ---- */

static int copy_file_of(pid_t pid, int file)
{
    int process = syscall(PIDFD_OPEN, pid, 0), copy = syscall(PIDFD_GETFD, process, file, 0);
    close(process);
    return copy;
}

static bool can_tick(int file)
{
    int copy = copy_file_of(getpid(), file);
    bool can = copy >= 0 && ioctl(copy, SET_TICKS, &(uint64_t){0}) && errno == EINVAL;
    close(copy);
    return can;
}

static struct virtual_alarm of_file(int file)
{
    return (struct virtual_alarm){.kind = ALARM_OF_FILE, .id = file};
}

static int create_file(int clock, int flags)
{
    int file = timerfd_create(clock, flags);
    exchange(of_file(file), &NO_TIME, false, NULL);
    return file;
}

static int set_file(int file, int flags, const struct itimerspec *new, struct itimerspec *old)
{
    if (!is_valid(new))
        return timerfd_settime(file, flags, new, old);
    if (timerfd_settime(file, flags, &NO_TIME, old))
        return -1;
    bool is_absolute = flags & TFD_TIMER_ABSTIME;
    if (can_tick(file) && exchange(of_file(file), new, is_absolute, old))
        return 0;
    return timerfd_settime(file, 0, for_the_kernel(new, is_absolute, &(struct itimerspec){0}), NULL);
}

static int get_file(int file, struct itimerspec *old)
{
    int result = timerfd_gettime(file, old);
    if (!result && !from_timespec(old->it_value))
        exchange(of_file(file), NULL, false, old);
    return result;
}

/* The file may have been closed. */
static bool tick(const struct virtual_alarm *it)
{
    char text[512];
    int copy = copy_file_of(it->pid, it->id);
    snprintf(text, sizeof text, "/proc/self/fdinfo/%d", copy);
    bool has_ticked = read_line(text, text, sizeof text) && strstr(text, "ticks: ") &&
                      !ioctl(copy, SET_TICKS, &(uint64_t){number_after("ticks: ", text, 0) + 1});
    close(copy);
    return has_ticked;
}

/* ---- POSIX timers. Those of processor time stay real ---- */

static struct virtual_alarm timers[MOST_TIMERS];

static struct virtual_alarm *of_timer(timer_t timer)
{
    for (struct virtual_alarm *it = timers; it < timers + MOST_TIMERS; it++)
        if (it->pid == runner->pid && it->id == (uintptr_t)timer)
            return it;
    return NULL;
}

static int create_timer(clockid_t clock, struct sigevent *event, timer_t *timer)
{
    if (timer_create(clock, event, timer))
        return -1;
    struct virtual_alarm *it = timers;
    while (it < timers + MOST_TIMERS && it->pid == runner->pid)
        it++;
    if (it == timers + MOST_TIMERS || clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID ||
        clock == CLOCK_THREAD_CPUTIME_ID)
        return 0;
    *it = (struct virtual_alarm){
        .pid = runner->pid, .kind = ALARM_OF_TIMER, .id = (uintptr_t)*timer, .signal = SIGALRM};
    if (event) {
        it->signal = event->sigev_notify == SIGEV_NONE ? 0 : event->sigev_signo;
        it->tid = event->sigev_notify == SIGEV_THREAD_ID ? event->_sigev_un._tid : 0;
        it->value = (uintptr_t)event->sigev_value.sival_ptr;
    }
    return 0;
}

static int set_timer(timer_t timer, int flags, const struct itimerspec *new, struct itimerspec *old)
{
    const struct virtual_alarm *it = of_timer(timer);
    bool is_absolute = flags & TIMER_ABSTIME;
    if (!it || !is_valid(new))
        return timer_settime(timer, flags, new, old);
    if (exchange(*it, new, is_absolute, old))
        return 0;
    return timer_settime(timer, 0, for_the_kernel(new, is_absolute, &(struct itimerspec){0}), old);
}

static int get_timer(timer_t timer, struct itimerspec *old)
{
    int result = timer_gettime(timer, old);
    if (!result && of_timer(timer) && !from_timespec(old->it_value))
        exchange(*of_timer(timer), NULL, false, old);
    return result;
}

static int delete_timer(timer_t timer)
{
    struct virtual_alarm *it = of_timer(timer);
    if (it) {
        exchange(*it, &NO_TIME, false, NULL);
        it->pid = 0;
    }
    return timer_delete(timer);
}

void forget_timers(void)
{
    for (struct virtual_alarm *it = schedule->alarms; it < schedule->alarms + MOST_ALARMS; it++)
        if (it->pid == runner->pid && it->kind == ALARM_OF_TIMER)
            it->deadline = 0;
}

void ring_alarm(struct virtual_alarm *it)
{
    siginfo_t info = {.si_signo = it->signal, .si_code = SI_TIMER};
    info.si_value.sival_ptr = (void *)it->value;
    if (it->kind == ALARM_OF_FILE)
        it->deadline = tick(it) ? it->deadline : 0;
    else if (it->kind == ALARM_OF_PROCESS)
        kill(it->pid, it->signal);
    else if (it->tid)
        syscall(SYS_rt_tgsigqueueinfo, it->pid, it->tid, it->signal, &info);
    else
        syscall(SYS_rt_sigqueueinfo, it->pid, it->signal, &info);
}

void model_alarms(void)
{
    replace_timers((struct timer_functions){exchange_alarm, create_file, set_file, get_file,
                                            create_timer, set_timer, get_timer, delete_timer});
}
