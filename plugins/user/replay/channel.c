/* The socket to the controller: the script comes in, and answers go out. */
#include <sys/socket.h>

#include "replay.h"

enum { BUFFER_BYTES = 1 << 18, MOST_SOCKETS = 1024 };

static int channel;
static char in[BUFFER_BYTES] __attribute__((aligned(8))), out[BUFFER_BYTES];
static size_t taken, received, unsent;
static int sockets[MOST_SOCKETS]; /* that came for forks */
static unsigned first_socket, end_socket;

void open_channel(int socket)
{
    while (first_socket != end_socket)
        close(take_socket());
    if (channel)
        close(channel);
    channel = socket;
    taken = received = unsent = 0;
}

int take_socket(void)
{
    if (first_socket == end_socket)
        fail(FAILURE_SCRIPT, 0, 0);
    return sockets[first_socket++ % MOST_SOCKETS];
}

/* ---- Answers ---- */

static void flush(void)
{
    for (ssize_t sent = 0, count; (size_t)sent < unsent; sent += count)
        if ((count = send(channel, out + sent, unsent - sent, MSG_NOSIGNAL)) < 0)
            _exit(0);
    unsent = 0;
}

static void add(const char *bytes, size_t size)
{
    for (size_t step; size; bytes += step, size -= step) {
        if (unsent == sizeof out)
            flush();
        memcpy(out + unsent, bytes, step = smaller(size, sizeof out - unsent));
        unsent += step;
    }
}

void answer(struct op op, const void *bytes)
{
    add((const char *)&op, sizeof op);
    add(bytes, op.bytes);
}

void answer_and_exit(struct op op)
{
    answer(op, NULL);
    flush();
    _exit(0);
}

void fail(enum failure failure, uint64_t found, uint64_t recorded)
{
    uint32_t rows[MOST_STAR_ROWS];
    size_t count = failure <= FAILURE_OUTPUT ? measure_stars(failure == FAILURE_OUTPUT, rows) : 0;
    answer((struct op){OP_FAILED, count * sizeof *rows, failure, found, recorded, present_thread(),
                       present_time()}, rows);
    flush();
    _exit(0);
}

/* ---- The script ---- */

static RARE void receive(size_t size)
{
    if (size > sizeof in)
        fail(FAILURE_SCRIPT, 0, 0);
    memmove(in, in + taken, received -= taken);
    taken = 0;
    flush();
    while (received < size) {
        union {
            struct cmsghdr header;
            char bytes[CMSG_SPACE(sizeof(int))];
        } control;
        struct iovec room = {in + received, sizeof in - received};
        struct msghdr message = {.msg_iov = &room, .msg_iovlen = 1, .msg_control = &control,
                                 .msg_controllen = sizeof control};
        ssize_t count = recvmsg(channel, &message, 0);
        if (count <= 0)
            _exit(0);
        received += count;
        if (CMSG_FIRSTHDR(&message))
            memcpy(&sockets[end_socket++ % MOST_SOCKETS], CMSG_DATA(&control.header), sizeof(int));
    }
}

static inline const void *peek(size_t size)
{
    if (received - taken < size)
        receive(size);
    return in + taken;
}

uint32_t peek_word(void)
{
    return *(const uint32_t *)peek(sizeof(uint32_t));
}

const void *take_bytes(size_t size)
{
    const void *bytes = peek(size = 4 * WORDS(size));
    taken += size;
    return bytes;
}

const struct op *take_op(void)
{
    return take_bytes(sizeof(struct op) + ((const struct op *)peek(sizeof(struct op)))->bytes);
}
