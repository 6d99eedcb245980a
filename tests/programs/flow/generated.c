/* Code in anonymous memory: named by a perf map, rewritten, and storing into itself. */
#include "flow.h"

#include <string.h>
#include <sys/mman.h>

/* These refer to nothing by its address, so they run from anywhere. */
#define TEMPLATE FRAME __attribute__((section("templates"), aligned(16)))
typedef void routine(void (*callback)(void), volatile char *place);
extern char __start_templates[], __stop_templates[];

TEMPLATE static void call_once(void (*callback)(void), volatile char *place)
{
    callback();
    STAY();
}

TEMPLATE static void call_twice(void (*callback)(void), volatile char *place)
{
    callback();
    callback();
    STAY();
}

TEMPLATE static void store_and_call(void (*callback)(void), volatile char *place)
{
    *place = *place;
    callback();
    STAY();
}

FRAME static void callback(void)
{
    STAY();
}

static inline __attribute__((always_inline)) void emit_and_run(char *place, routine *template)
{
    size_t size = __stop_templates - (char *)template;
    memcpy(place, (char *)template, size);
    __builtin___clear_cache(place, place + size);
    ((routine *)place)(callback, place + 4);
}

int main(void)
{
    char *memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
                        -1, 0);
    char path[40];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 400 rewritten\n%lx 400 storing\n", (long)memory, (long)memory + 4096);
    fclose(map);
    emit_and_run(memory, call_once);
    emit_and_run(memory, call_twice);
    emit_and_run(memory + 4096, store_and_call);
    return 0;
}
