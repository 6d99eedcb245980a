/* Its cost follows EXTRA, and whatever it can learn of its surroundings. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <unistd.h>

extern char **environ;
static volatile unsigned sink;

__attribute__((noinline)) void spin(unsigned rounds)
{
    while (rounds--)
        sink++;
}

__attribute__((noinline)) void steady(void) { spin(1000), sink++; }
__attribute__((noinline)) void growing(void)
{
    for (int i = 0; i < 200000 + EXTRA; i++)
        sink++;
}

int main(int argc, char **argv)
{
    char path[4096];
    unsigned char noise[2];
    getrandom(noise, 1, 0);
    read(open("/dev/urandom", O_RDONLY), noise + 1, 1);
    spin(noise[0] + noise[1] + *(unsigned char *)getauxval(AT_RANDOM));
    spin(readlink("/proc/self/exe", path, sizeof path) + strlen((char *)getauxval(AT_EXECFN)));
    for (char **each = environ; *each; each++)
        spin(strlen(*each));
    for (int i = 0; i < argc; i++)
        spin(strlen(argv[i]));
    if (getenv("DRIFT")) { /* a file that grows with each run */
        int file = open(getenv("DRIFT"), O_WRONLY | O_APPEND | O_CREAT, 0600);
        write(file, "x", 1);
        spin(lseek(file, 0, SEEK_CUR));
    }
    steady();
    growing();
    puts("done");
    return getenv("FAIL") != NULL;
}
