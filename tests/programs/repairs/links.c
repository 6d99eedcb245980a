/* Follows the links in a folder that tests/user/test_sysroots.py fills. */
#include "expect.h"

#include <fcntl.h>
#include <sys/stat.h>

static const char *top;

static char *at(const char *name)
{
    char *path;
    EXPECT(asprintf(&path, "%s/%s", top, name) > 0);
    return path;
}

static void expect_text(const char *name, const char *expected)
{
    char text[64] = "";
    struct stat status;
    struct statx extended;
    EXPECT(read(open(at(name), O_RDONLY), text, sizeof text) > 0 && strcmp(text, expected) == 0);
    EXPECT(stat(at(name), &status) == 0 && status.st_size == strlen(expected));
    EXPECT(statx(AT_FDCWD, at(name), 0, STATX_SIZE, &extended) == 0);
    EXPECT(extended.stx_size == strlen(expected));
    EXPECT(access(at(name), R_OK) == 0 && faccessat(AT_FDCWD, at(name), R_OK, AT_EACCESS) == 0);
}

static void expect_link(const char *name, const char *expected)
{
    char target[4096] = "";
    struct stat status;
    EXPECT(lstat(at(name), &status) == 0 && S_ISLNK(status.st_mode));
    EXPECT(readlink(at(name), target, sizeof target) > 0 && strcmp(target, at(expected)) == 0);
    EXPECT(open(at(name), O_RDONLY | O_NOFOLLOW) < 0 && errno == ELOOP);
}

int main(int count, char **arguments)
{
    if (!(top = arguments[1]))
        return 7;
    expect_text("file", "inside");
    expect_text("folder/../data", "inside");
    expect_text("relative", "inside");
    expect_text("out", "outside");
    expect_link("file", "real/data");
    expect_link("dangling", "absent");
    EXPECT(open(at("dangling"), O_RDONLY) < 0 && errno == ENOENT);
    EXPECT(open(at("file/"), O_RDONLY) < 0 && errno == ENOTDIR);
    EXPECT(open(at("loop"), O_RDONLY) < 0);
    EXPECT(strcmp(realpath(at("relative"), NULL), at("real/data")) == 0);
    EXPECT(IN_CHILD(execl(at("folder/program"), "program", NULL)) == 7);
}
