/* A JIT that puts three functions at one address, and calls them once, twice and three times. Each
 * argument is a style of naming them, tried in a child. It prints the paths of its maps. */
#include <stdlib.h>
#include <time.h>

#include "templates.h"

static routine *const TEMPLATES[] = {adds, multiplies, shifts};
static const char *style;
static char path[64], *memory;

#define IS(name) (strcmp(style, name) == 0)

static FILE *open_map(const char *mode)
{
    sprintf(path, "/tmp/perf-%d.map", getpid());
    dprintf(1, "%s\n", path);
    return fopen(path, mode);
}

static void write_line(FILE *map, int number)
{
    fprintf(map, "%lx %x %s_%d\n", (long)memory, SLOT, style, number);
}

static FILE *open_dump(void)
{
    uint32_t header[10] = {0x4a695444, 1, sizeof header};
    sprintf(path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w");
    fwrite(header, sizeof header, 1, dump);
    return dump;
}

static void write_record(FILE *dump, int number)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t kind, size;
        uint64_t time, ids, mapped_at, address, code_size, index;
    } load = {0, 0, now.tv_sec * 1000000000ull + now.tv_nsec, 0, 0, (long)memory, SLOT, number};
    char name[32];
    size_t length = sprintf(name, "%s_%d", style, number) + 1;
    load.size = sizeof load + length + SLOT;
    fwrite(&load, sizeof load, 1, dump);
    fwrite(name, length, 1, dump);
    fwrite(memory, SLOT, 1, dump);
}

static void generate(void)
{
    FILE *file = strstr(style, "dump") ? open_dump() : open_map(IS("stale") ? "a" : "w");
    char anew[80];
    if (IS("deleted"))
        unlink(path);
    for (int number = 1; number <= 3; number++) {
        memcpy(memory, code_of(TEMPLATES[strstr(style, "same") ? 0 : number - 1]), SLOT);
        if (IS("rewritten")) {
            file = freopen(path, "w", file);
        } else if (IS("replaced")) {
            sprintf(anew, "%s.new", path);
            file = freopen(anew, "w", file);
        }
        if (strstr(style, "dump"))
            write_record(file, number);
        else if (!IS("late") && !IS("at-exit") && !IS("stale"))
            write_line(file, number);
        if (!strstr(style, "buffered") && !strstr(style, "dump"))
            fflush(file);
        if (IS("replaced"))
            rename(anew, path);
        if (IS("forked") && fork() != 0)
            wait(NULL);
        else
            run(memory, number);
        if (IS("late") || (number == 3 && (IS("at-exit") || IS("stale")))) {
            write_line(file, number);
            fflush(file);
        }
        if (IS("forked") && getpid() != atoi(path + strlen("/tmp/perf-")))
            _exit(0);
    }
    fclose(file);
}

int main(int count, char **words)
{
    memory = fresh(4096);
    if (strcmp(style = words[1], "stale") == 0)
        return generate(), 0;
    for (int i = 1, status; i < count; i++) {
        style = words[i];
        if (fork() == 0) {
            if (IS("earlier")) { /* The next program finds a map with its pid. */
                FILE *map = open_map("w");
                fprintf(map, "1000 %llx earlier\n", 1ull << 60);
                fclose(map);
                execl(words[0], words[0], "stale", NULL);
            }
            generate();
            _exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    }
    return 0;
}
