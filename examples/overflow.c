/* Crashes long after the bug that doomed it. docs/guides/memory.md finds that bug. */
#include <stdio.h>
#include <string.h>

struct session {
    char user[16];
    void (*on_close)(const char *);
} session;

static void say_goodbye(const char *user)
{
    printf("goodbye, %s\n", user);
}

static void open_session(void)
{
    session.on_close = say_goodbye;
}

static void log_in(const char *user)
{
    memcpy(session.user, user, strlen(user) + 1);
}

static void close_session(void)
{
    session.on_close(session.user);
}

int main(int count, char **arguments)
{
    open_session();
    log_in(count > 1 ? arguments[1] : "nobody");
    close_session();
    return 0;
}
