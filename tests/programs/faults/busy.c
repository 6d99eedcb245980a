/* Works in rounds until its input ends. After each, it adds a byte to the file "rounds". */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

__attribute__((noipa)) void tick(void) {}

__attribute__((noipa)) void one_round(void)
{
    for (int i = 0; i < 5000; i++)
        tick();
    usleep(500);
}

int main(void)
{
    int rounds = open("rounds", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    write(1, "ready\n", 6);
    while (!poll(&(struct pollfd){0, POLLIN}, 1, 0)) {
        one_round();
        write(rounds, "", 1);
    }
    write(1, "done\n", 5);
    return 0;
}
