/* A cache that evicts at random. About one run in ten crashes. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SLOTS = 10 };

struct page {
    const char *text;
    int number;
};

static struct page *cache[SLOTS];

static struct page *load(int number)
{
    struct page *page = malloc(sizeof *page);
    *page = (struct page){"some text", number};
    return page;
}

static void make_room(void)
{
    int victim = rand() % SLOTS;
    free(cache[victim]);
    cache[victim] = NULL;
}

static void show(const struct page *page)
{
    printf("page %d starts with '%c'\n", page->number, page->text[0]);
}

int main(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    srand(now.tv_nsec);
    for (int i = 0; i < SLOTS; i++)
        cache[i] = load(i);
    struct page *current = cache[3];
    make_room();
    show(current);
    return 0;
}
