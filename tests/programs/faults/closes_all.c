/* Closes every descriptor, as a daemon does, and then starts itself again. */
#include <unistd.h>

__attribute__((noipa)) void without_descriptors(void) {}

int main(int argc, char **argv)
{
    for (int descriptor = 0; descriptor < 4096; descriptor++)
        close(descriptor);
    without_descriptors();
    if (argc == 1)
        execl(argv[0], argv[0], "again", NULL);
    return 5 + argc;
}
