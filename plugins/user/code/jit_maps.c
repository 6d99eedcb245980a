/* A perf map says where a JIT's functions are, but not when. So we note its size with each block of
 * generated code, and wait for the controller whenever it might otherwise miss some lines. */
#include "code_origins.h"

static char map_path[32];
static struct stat last_seen; /* zeros while there is no map */

static struct stat look_at_map(void)
{
    struct stat map;
    return stat(map_path, &map) ? (struct stat){0} : map;
}

static void have_it_read(enum jit_step step, struct stat map)
{
    struct file_note note = {.inode = map.st_ino, .descriptor = -1};
    if (map.st_ino || last_seen.st_ino)
        await_reply(REC_JIT, step, &note, sizeof note);
    last_seen = map;
}

void find_stale_jit_map(void)
{
    snprintf(map_path, sizeof map_path, "/tmp/perf-%d.map", getpid());
    last_seen = (struct stat){0};
    have_it_read(JIT_STALE_MAP, look_at_map());
}

void flush_jit_map(void)
{
    have_it_read(JIT_MAP, look_at_map());
}

void flush_jit_map_if(int descriptor)
{
    struct stat file;
    if (last_seen.st_ino && fstat(descriptor, &file) == 0 && file.st_ino == last_seen.st_ino)
        flush_jit_map();
}

static bool has_at_most_grown(const struct stat *map)
{
    bool is_untouched = map->st_mtim.tv_sec == last_seen.st_mtim.tv_sec &&
                        map->st_mtim.tv_nsec == last_seen.st_mtim.tv_nsec;
    return map->st_ino == last_seen.st_ino && map->st_size >= last_seen.st_size + !is_untouched;
}

uint64_t check_jit_map(void)
{
    struct stat map = look_at_map();
    if (!has_at_most_grown(&map))
        have_it_read(JIT_MAP, map);
    last_seen = map;
    return map.st_size;
}

void note_jit_time(uint64_t address)
{
    struct jit_note note = {
        {.process_image = process_image}, address, host_time(), check_jit_map()};
    write_note(REC_JIT, JIT_BLOCK, &note.note, sizeof note);
}

void note_jitdump(int descriptor)
{
    struct stat dump;
    if (fstat(descriptor, &dump) == 0) {
        struct long_note note = {.file = {.inode = dump.st_ino, .descriptor = descriptor}};
        await_reply(REC_JIT, JIT_DUMP, &note.file, add_path(&note));
    }
}
