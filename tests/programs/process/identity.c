/* Prints what an exec has told it about itself. With the argument `again`, it deletes its file and
 * execs /proc/self/exe. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

static void show_file(const char *path, size_t most)
{
    char text[4096];
    int file = open(path, O_RDONLY);
    ssize_t size = read(file, text, most ?: sizeof text);
    close(file);
    printf("%s ", path);
    for (ssize_t i = 0; i < size; i++)
        putchar(text[i] < ' ' ? '|' : text[i]);
    putchar('\n');
}

int main(int argc, char **argv, char **environment)
{
    if (argc > 1 && !strcmp(argv[1], "again")) {
        unlink(argv[0]);
        return execl("/proc/self/exe", "reborn", NULL);
    }
    for (int i = 0; i < argc; i++)
        printf("argument %.99s\n", argv[i]);
    for (char **each = environment; *each; each++)
        printf("variable %s\n", *each);
    char link[4096] = "";
    chdir("/");
    readlink("/proc/self/exe", link, sizeof link - 1);
    printf("execfn %s\nexe %s\n", (char *)getauxval(AT_EXECFN), link);
    show_file("/proc/self/exe", 4);
    struct stat by_name, by_descriptor;
    int own = open("/proc/self/exe", O_RDONLY);
    stat("/proc/self/exe", &by_name), fstat(own, &by_descriptor), close(own);
    printf("stat agrees %d\n", by_name.st_ino == by_descriptor.st_ino);
    show_file("/proc/self/comm", 0);
    show_file("/proc/self/environ", 0);
    show_file("/proc/thread-self/cmdline", 0); /* Unlike /proc/self's, it is the kernel's. */
    for (int file = 3; file < 1024; file++)
        if (fcntl(file, F_GETFD) >= 0)
            printf("descriptor %d\n", file);
    return 7;
}
