/* Talks to QEMU's own gdb stub from within. The API gives no registers before QEMU 9.0, and the stub
 * knows them all, with their names. The socket that -g asks for is never bound. */
#include <sys/socket.h>

#include "private.h"

static const struct gdb_client *client;
static int connection = -1;
static const char *unread;
static size_t unread_size;
static bool has_stopped, is_asked;

static int on_bind(UNUSED int socket, UNUSED const void *address, UNUSED socklen_t size)
{
    return 0;
}

static int on_listen(UNUSED int socket, UNUSED int backlog)
{
    return 0;
}

static int on_accept(int socket, UNUSED void *address, UNUSED socklen_t *size)
{
    static const char CONTINUE[] = "$c#63";
    unread = CONTINUE, unread_size = strlen(CONTINUE);
    return connection = dup(socket);
}

static ssize_t on_read(int file, void *buffer, size_t size)
{
    if (file != connection)
        return read(file, buffer, size);
    if (!unread_size) {
        require(has_stopped, "does not start under its gdb stub");
        unread = client->next_packet(&unread_size);
        is_asked = true;
    }
    memcpy(buffer, unread, size = smaller(size, unread_size));
    unread += size, unread_size -= size;
    return size;
}

/* The stub only waits here for an acknowledgement. */
static ssize_t on_recv(int socket, char *buffer, size_t size, int flags)
{
    if (socket != connection)
        return recv(socket, buffer, size, flags);
    *buffer = '+';
    return 1;
}

static ssize_t on_send(int socket, const char *bytes, size_t size, int flags)
{
    if (socket != connection)
        return send(socket, bytes, size, flags);
    if (is_asked && *bytes == '$')
        client->take_reply(bytes, size);
    return size;
}

void join_gdb_stub(const struct gdb_client *given)
{
    client = given;
    require(DETOUR({"bind", on_bind}, {"listen", on_listen}, {"accept", on_accept},
                   {"read", on_read}, {"recv", on_recv}, {"send", on_send}),
            "hides its gdb stub");
}

/* QEMU shows the stub every signal, even one that it then ignores. */
void stop_in_gdb_stub(void)
{
    struct sigaction qemus;
    sigaction(SIGSEGV, NULL, &qemus);
    qemus.sa_sigaction(SIGURG, &(siginfo_t){.si_signo = SIGURG}, &(ucontext_t){0});
    has_stopped = true;
}
