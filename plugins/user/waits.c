/* Says whom a syscall waited for, so that a thread's clock jumps there and nowhere else.
 *
 * A call that may end another thread's wait first posts on a channel, which stands for a futex, a
 * pipe, a socket or the like. A call that depended on such a post then awaits that channel. */
#include <linux/net.h>
#include <netinet/in.h>
#include <sys/sysmacros.h>

#include "user.h"
#include "user/record/record.h"

enum { NO_CHANNEL, UNCONNECTED_SOCKETS, UNIX_SOCKETS, TO_TERMINALS, FROM_TERMINALS };
enum { PTY_MASTER_MAJOR = 5, PTY_MASTER_MINOR = 2, FIRST_PTY_MAJOR = 136, PTY_MAJORS = 8 };
enum { SETLK64 = 13, SETLKW64 = 14 }; /* of 32-bit guests */

static THREAD_LOCAL struct {
    unsigned waits;
    uint64_t source, target; /* the channels of the descriptors that it reads and writes */
    long sleeps;
} call;

static void post(enum channel_kind kind, uint64_t id)
{
    write_event(REC_POST, kind, &id, sizeof id);
}

static void await(enum channel_kind kind, uint64_t id)
{
    write_event(REC_AWAIT, kind, &id, sizeof id);
}

static long times_slept(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nvcsw;
}

/* The two ends of a connection share nothing but their ports. */
static uint64_t socket_channel(int descriptor)
{
    struct sockaddr_in own = {0}, peer = {0}; /* IPv6 has its port in the same place. */
    int type = 0;
    getsockname(descriptor, &own, &(socklen_t){sizeof own});
    if (own.sin_family == AF_UNIX)
        return UNIX_SOCKETS;
    getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (type != SOCK_STREAM || getpeername(descriptor, &peer, &(socklen_t){sizeof peer}))
        return UNCONNECTED_SOCKETS;
    return (uint64_t)(own.sin_port + peer.sin_port) << 32 | (own.sin_port ^ peer.sin_port);
}

static uint64_t terminal_channel(dev_t device, bool is_written)
{
    bool is_master = device == makedev(PTY_MASTER_MAJOR, PTY_MASTER_MINOR);
    if (!is_master && major(device) - FIRST_PTY_MAJOR >= PTY_MAJORS)
        return NO_CHANNEL;
    return is_master == is_written ? TO_TERMINALS : FROM_TERMINALS;
}

uint64_t channel_of(int descriptor, bool is_written)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return NO_CHANNEL;
    switch (status.st_mode & S_IFMT) {
    case S_IFIFO:
        return status.st_ino << 8;
    case S_IFSOCK:
        return socket_channel(descriptor);
    case S_IFCHR:
        return terminal_channel(status.st_rdev, is_written);
    case 0: /* All eventfds have one inode. */
        return status.st_ino << 8 ^ (uint64_t)descriptor << 44;
    }
    return NO_CHANNEL;
}

static unsigned socketcall_waits(uint64_t which)
{
    switch (which) {
    case SYS_ACCEPT: case SYS_ACCEPT4: case SYS_RECV: case SYS_RECVFROM: case SYS_RECVMSG:
    case SYS_RECVMMSG:
        return WAIT_READS;
    case SYS_CONNECT: case SYS_SHUTDOWN: case SYS_SEND: case SYS_SENDTO: case SYS_SENDMSG:
    case SYS_SENDMMSG:
        return WAIT_WRITES;
    }
    return 0;
}

static bool is_file_lock(int command)
{
    return command == F_SETLK || command == F_SETLKW || command == SETLK64 || command == SETLKW64 ||
           command == F_OFD_SETLK || command == F_OFD_SETLKW;
}

/* Processes may have a shared futex at different addresses. */
static uint64_t futex_channel(uint64_t address, int operation)
{
    return operation & FUTEX_PRIVATE_FLAG ? (uint64_t)process_image << 48 ^ address
                                          : address % PAGE;
}

static void post_futex(const uint64_t arguments[6])
{
    int operation = arguments[1];
    switch (operation & FUTEX_CMD_MASK) {
    case FUTEX_WAKE_OP:
        post(CHANNEL_FUTEX, futex_channel(arguments[4], operation));
        /* fall through */
    case FUTEX_WAKE: case FUTEX_WAKE_BITSET: case FUTEX_REQUEUE: case FUTEX_CMP_REQUEUE:
    case FUTEX_CMP_REQUEUE_PI: case FUTEX_UNLOCK_PI:
        post(CHANNEL_FUTEX, futex_channel(arguments[0], operation));
    }
}

static void await_futex(const uint64_t arguments[6])
{
    int operation = arguments[1];
    switch (operation & FUTEX_CMD_MASK) {
    case FUTEX_WAIT: case FUTEX_WAIT_BITSET:
        if (!(operation & FUTEX_PRIVATE_FLAG)) /* A join waits while the word is that id. */
            await(CHANNEL_THREAD_END, (uint32_t)arguments[2]);
        /* fall through */
    case FUTEX_LOCK_PI: case FUTEX_WAIT_REQUEUE_PI:
        await(CHANNEL_FUTEX, futex_channel(arguments[0], operation));
    }
}

static void await_child(uint32_t pid)
{
    await(CHANNEL_PROCESS, pid);
    if (keeps_inputs)
        note_reaped_child(pid);
}

void post_wakes(const struct syscall_rule *rule, const uint64_t arguments[6])
{
    unsigned waits = rule->waits;
    uint64_t first = arguments[0];
    memset(&call, 0, sizeof call);
    if (waits & WAIT_STARTS)
        post(CHANNEL_START, 0);
    if (LOAD(arena->slots_used) < 2)
        return;
    if (waits & WAIT_SOCKETCALL)
        waits = read_guest_word(arguments[1], 0, &first) ? socketcall_waits(arguments[0]) : 0;
    if (waits & WAIT_FCNTL)
        waits = is_file_lock(arguments[1]) ? WAIT_WAKES | WAIT_BLOCKS : 0;
    call.waits = waits;
    if (waits & WAIT_READS && (call.source = channel_of(first, false)))
        post(CHANNEL_ROOM, call.source);
    if (waits & (WAIT_WRITES | WAIT_CLOSES) &&
        (call.target = channel_of(rule->target ? arguments[rule->target % 6] : first, true)))
        post(CHANNEL_DATA, call.target);
    if (call.target || waits & WAIT_WAKES)
        post(CHANNEL_READY, 0);
    if (waits & WAIT_SIGNALS)
        post(CHANNEL_SIGNAL, 0);
    if (waits & WAIT_FUTEX)
        post_futex(arguments);
    if (!(waits & WAIT_WRITES))
        call.target = NO_CHANNEL;
    if (call.target || waits & (WAIT_BLOCKS | WAIT_POLLS))
        call.sleeps = times_slept();
}

void await_wakes(const uint64_t arguments[6], int64_t result)
{
    unsigned waits = call.waits;
    bool may_have_blocked = call.target || waits & WAIT_BLOCKS || (waits & WAIT_POLLS && result);
    bool has_blocked = may_have_blocked && result >= 0 && times_slept() != call.sleeps;
    if (result == -EINTR || result == RESULT_RESTART || (waits & WAIT_TAKES_SIGNAL && result > 0))
        await(CHANNEL_SIGNAL, 0);
    if (waits & WAIT_FUTEX && (result == 0 || result == -EAGAIN))
        await_futex(arguments);
    if (result < 0)
        return;
    if (call.source)
        await(CHANNEL_DATA, call.source);
    if (has_blocked && call.target)
        await(CHANNEL_ROOM, call.target);
    else if (has_blocked || (call.source && !result)) /* A writer's exit ends a pipe too. */
        await(CHANNEL_READY, 0);
    if (waits & WAIT_CHILD && result)
        await_child(result);
    if (waits & WAIT_CHILD_INFO) /* The pid follows three ints, at a word's start. */
        await_child(guest_number(arguments[2] + 8 + guest->word_size, sizeof(pid_t)));
}
