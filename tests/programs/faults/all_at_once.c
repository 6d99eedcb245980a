/* all_at_once threads|processes N: none of the N workers works before all have started. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int gate[2];

__attribute__((noipa)) void tick(void) {}

__attribute__((noipa)) void *work(void *unused)
{
    char c;
    read(gate[0], &c, 1);
    for (int i = 0; i < 100; i++)
        tick();
    return NULL;
}

int main(int argc, char **argv)
{
    int in_threads = argv[1][0] == 't', count = atoi(argv[2]);
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pipe(gate);
    for (int i = 0; i < count; i++) {
        if (in_threads && pthread_create(&threads[i], &small, work, NULL))
            return 1;
        if (!in_threads && fork() == 0)
            close(gate[1]), work(NULL), _exit(0);
    }
    close(gate[1]);
    for (int i = 0; i < count; i++)
        in_threads ? pthread_join(threads[i], NULL) : wait(NULL);
    return 0;
}
