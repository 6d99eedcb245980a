/* Keeps secrets out of the previews of syscalls' data. */
#include <termios.h>

#include "common.h"

enum { KNOWN_PUBLIC = 1024, REMEMBERED = 1 << 14, SHORTEST_START = 4 };
enum { TELLING_BYTES = 8 }; /* by which a write is known for a copy of private bytes */

/* ---- Files ---- */

/* Hashes of files and of folders' paths. Walking a path takes many calls, and a read few. */
static _Atomic uint64_t known_public[KNOWN_PUBLIC];

static uint64_t hash_of(const void *bytes, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325ull;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3ull;
    return hash;
}

static bool holds_the_work(const struct stat *folder)
{
    for (size_t i = 0; i < OWN_FOLDERS; i++)
        if (guest->secrets.own_folders[i][0] == folder->st_dev &&
            guest->secrets.own_folders[i][1] == folder->st_ino)
            return true;
    return false;
}

/* Cuts the path as it goes. */
static bool is_behind_closed_folder(char *path)
{
    uint64_t hash = hash_of(path, strrchr(path, '/') - path);
    if (LOAD(known_public[hash % KNOWN_PUBLIC]) == hash)
        return false;
    for (char *end; (end = strrchr(path, '/')) > path;) {
        struct stat folder;
        *end = 0;
        if (stat(path, &folder) == 0 && !(folder.st_mode & S_IXOTH) && !holds_the_work(&folder))
            return true;
    }
    PUBLISH(known_public[hash % KNOWN_PUBLIC], hash);
    return false;
}

bool is_private(int descriptor)
{
    struct stat file;
    struct termios terminal;
    if (fstat(descriptor, &file) != 0 || S_ISSOCK(file.st_mode))
        return false;
    if (S_ISCHR(file.st_mode) && tcgetattr(descriptor, &terminal) == 0)
        return !(terminal.c_lflag & ECHO);
    bool is_regular = S_ISREG(file.st_mode); /* Its inode may be another file's by now. */
    uint64_t identity[] = {file.st_dev, file.st_ino, file.st_mode,
                           is_regular ? file.st_ctim.tv_sec << 30 | file.st_ctim.tv_nsec : 0};
    uint64_t hash = hash_of(identity, sizeof identity);
    if (LOAD(known_public[hash % KNOWN_PUBLIC]) == hash)
        return false;

    char path[PATH_MAX];
    /* Pipes and event counters have a closed mode, but are no files. */
    bool has_path = path_of_descriptor(descriptor, path) && path[0] == '/';
    if ((has_path || (is_regular && !path[0])) && !(file.st_mode & S_IROTH))
        return true;
    if (has_path && is_behind_closed_folder(path))
        return true;
    PUBLISH(known_public[hash % KNOWN_PUBLIC], hash);
    return false;
}

static _Atomic uint64_t remembered[REMEMBERED];
static _Atomic bool remembers_any;

static _Atomic uint64_t *place_of(uint64_t hash)
{
    return &remembered[(hash >> 32) % REMEMBERED];
}

static void remember(const char *bytes, size_t size)
{
    uint64_t hash = hash_of(bytes, smaller(size, TELLING_BYTES));
    if (size >= SHORTEST_START)
        PUBLISH(*place_of(hash), hash);
}

/* A program may pass on just one line, or the value in it. */
void remember_private(const char *bytes, size_t size)
{
    remembers_any = true;
    remember(bytes, size);
    for (size_t at = 1; at < size && bytes[at]; at++)
        if (bytes[at - 1] == '\n' || bytes[at - 1] == '=')
            remember(bytes + at, size - at);
}

static bool is_remembered(const char *bytes, size_t size)
{
    uint64_t hash = hash_of(bytes, size);
    return LOAD(*place_of(hash)) == hash;
}

bool was_private(const char *bytes, size_t size)
{
    if (!LOAD(remembers_any) || size < SHORTEST_START)
        return false;
    if (is_remembered(bytes, smaller(size, TELLING_BYTES)))
        return true;
    for (size_t at = 1; at + TELLING_BYTES <= size; at++) /* Padding tells nothing. */
        if (bytes[at] != bytes[at + 2] && !memchr(bytes + at, 0, TELLING_BYTES) &&
            is_remembered(bytes + at, TELLING_BYTES))
            return true;
    return false;
}

/* ---- Pipes and sockets ---- */

enum { LONGEST_CHAIN = 8 };

/* A row is never removed, since nobody knows when its last reader has gone. The oldest gives way. */
static size_t rows_used(void)
{
    return smaller(arena->private_channels.count, PRIVATE_CHANNELS);
}

void make_channel_private(uint64_t channel, uint64_t source)
{
    struct private_channels *all = &arena->private_channels;
    for (size_t i = rows_used(); i--;)
        if (all->rows[i].channel == channel && all->rows[i].source == source)
            return;
    struct private_channel *row = &all->rows[all->count++ % PRIVATE_CHANNELS];
    row->source = source;
    row->channel = channel;
}

static bool is_fed_privately(uint64_t channel, const uint64_t *chain, size_t length)
{
    uint64_t longer[LONGEST_CHAIN];
    for (size_t i = 0; i < length; i++)
        if ((longer[i] = chain[i]) == channel)
            return false;
    if (length == LONGEST_CHAIN)
        return true;
    longer[length] = channel;
    for (size_t i = rows_used(); i--;) {
        const struct private_channel *row = &arena->private_channels.rows[i];
        if (row->channel == channel &&
            (!row->source || is_fed_privately(row->source, longer, length + 1)))
            return true;
    }
    return false;
}

bool is_private_channel(uint64_t channel)
{
    return channel && is_fed_privately(channel, NULL, 0);
}

/* ---- Variables ---- */

static void hide(const struct secret *secret, char *bytes, size_t size, bool is_cut)
{
    for (char *at = bytes, *end = bytes + size; (at = memchr(at, secret->start[0], end - at));
         at++) {
        size_t there = smaller(secret->size, end - at);
        if (there <= secret->kept ||
            memcmp(at, secret->start, smaller(there, sizeof secret->start)))
            continue;
        if (there == secret->size ? hash_of(at, there) == secret->hash
                                  : is_cut && there >= SHORTEST_START)
            memset(at + secret->kept, '*', there - secret->kept);
    }
}

void hide_variables(char *bytes, size_t size, bool is_cut)
{
    for (size_t i = 0; i < SECRETS && guest->secrets.values[i].size; i++)
        hide(&guest->secrets.values[i], bytes, size, is_cut);
}
