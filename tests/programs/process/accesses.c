/* Two threads each store to four fields of their own and load them back. Prints where they are. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

static volatile struct fields {
    uint8_t a;
    uint16_t b;
    uint32_t c, d;
} own[2];

__attribute__((noinline)) void *touch(void *given)
{
    volatile struct fields *f = given;
    for (int i = 0; i < 20000; i++) {
        f->a = 1;
        f->b = 2;
        f->c = 3;
        f->d = f->b;
    }
    return NULL;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, touch, (void *)&own[1]);
    touch((void *)&own[0]);
    pthread_join(thread, NULL);
    printf("%p %p\n", (void *)&own[0], (void *)&own[1]);
    return 0;
}
