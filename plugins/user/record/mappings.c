/* Logs a process's mappings, and what they start with. */
#include <linux/magic.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "record.h"
#include "user/code/code_origins.h"
#include "user/repairs/repairs.h"

enum { PROT_TAGGED = 0x20 };
enum { SYSTEM_V = -1, ANONYMOUS = -2 }; /* as devices */

/* ---- The addresses that a replay must keep QEMU itself out of ---- */

enum { MOST_SPANS = 64, MARGIN = 1 << 24, LOWEST = 1 << 16 };

static void claim(uint64_t start, uint64_t end)
{
    static struct memory_change spans[MOST_SPANS];
    static unsigned count;
    for (struct memory_change *each = spans; each < spans + MOST_SPANS; each++)
        if (each->first <= start && end <= each->second)
            return;
    struct memory_change *new = &spans[count++ % MOST_SPANS];
    new->first = start > MARGIN + LOWEST ? start - MARGIN : smaller(start, LOWEST);
    new->second = end + MARGIN;
    write_text_note(REC_NEEDS, NEED_ADDRESSES, process_image, new, sizeof *new);
}

static void log_map(uint64_t start, uint64_t size, uint32_t flags, uint64_t object, uint64_t offset)
{
    claim(start, start + size);
    forget_views(start, whole_pages(size));
    log_op((struct op){OP_MAP, 0, flags, start, whole_pages(size), object, offset}, NULL);
}

void log_over_zeros(uint64_t address, uint64_t size)
{
    log_contents(address, size, -1, 0);
}

static uint32_t flags_for(uint64_t protection)
{
    return (protection & (PROT_READ | PROT_WRITE | PROT_EXEC) ? MAPS_USABLE : 0) |
           (protection & PROT_TAGGED ? MAPS_TAGGED : 0);
}

/* ---- Shared objects ---- */

static uint64_t object_for(uint64_t device, uint64_t inode)
{
    return (device * 0x9e3779b97f4a7c15ull + inode) * 0xbf58476d1ce4e5b9ull | 1;
}

static _Atomic uint64_t *entry_for(uint64_t object)
{
    size_t at = object >> 32;
    for (int tries = 0; tries < SHARED_FILES; tries++, at++) {
        uint64_t found = arena->shared_files[at % SHARED_FILES];
        if (!found || found == object)
            break;
    }
    return &arena->shared_files[at % SHARED_FILES];
}

uint64_t object_of(const struct stat *file)
{
    return object_for(file->st_dev, file->st_ino);
}

bool is_shared_object(uint64_t object)
{
    return *entry_for(object) == object;
}

static void log_shared(uint64_t start, uint64_t size, uint32_t flags, uint64_t object,
                       uint64_t offset)
{
    join_sharers();
    log_map(start, size, flags | MAPS_SHARED, object, offset);
    add_view((struct view){start, size, object, offset, VIEW_SHARED});
}

static void ask_for_solitude(uint64_t inode, bool is_settled, const char *path)
{
    struct {
        struct shared_file file;
        char path[NOTE_TEXT_BYTES - sizeof(struct shared_file)];
    } note = {.file = {inode, is_settled}};
    size_t size = smaller(strlen(path), sizeof note.path); /* Its end tells the most. */
    memcpy(note.path, strchr(path, 0) - size, size);
    write_text_note(REC_NEEDS, NEED_SOLITUDE, process_image, &note, sizeof note.file + size);
}

/* Such as glibc's table of encodings. To take turns for those would slow down a parallel build. The
 * date of a file in memory does not show stores. */
static bool is_settled(int descriptor, const struct stat *file)
{
    enum { HOUR = 3600 };
    struct statfs volume;
    return (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY &&
           !is_shared_object(object_of(file)) && file->st_mtime < time(NULL) - HOUR &&
           !fstatfs(descriptor, &volume) && volume.f_type != TMPFS_MAGIC;
}

/* ---- Syscalls ---- */

static void log_file(uint64_t start, uint64_t size, uint32_t flags, bool is_shared, int descriptor,
                     uint64_t offset)
{
    struct stat file = {0};
    fstat(descriptor, &file);
    uint64_t key, object = object_of(&file);
    if (!S_ISREG(file.st_mode)) {
        tell_of_outsider("memory that is mapped from a device");
        log_map(start, size, MAPS_USABLE, 0, 0);
        return log_contents(start, size, -1, 0);
    }
    char path[PATH_MAX];
    bool may_change = is_shared && !is_settled(descriptor, &file);
    if (is_shared && path_of_descriptor(descriptor, path))
        ask_for_solitude(file.st_ino, !may_change, path);
    if (may_change) {
        *entry_for(object) = object;
        log_shared(start, size, flags | MAPS_USABLE, object, offset);
    } else if ((key = keep_file(descriptor, size))) {
        log_map(start, size, flags | MAPS_FILE, key, offset);
        return add_view((struct view){start, size, object, offset, VIEW_KEPT});
    } else {
        log_map(start, size, flags | MAPS_USABLE, 0, 0);
        add_view((struct view){start, size, object, offset, VIEW_LOGGED});
    }
    log_contents(start, whole_pages(size), descriptor, offset);
}

static bool is_zero_device(int descriptor)
{
    struct stat file;
    return fstat(descriptor, &file) == 0 && S_ISCHR(file.st_mode) && file.st_rdev == makedev(1, 5);
}

static void log_mmap(const struct call *call, uint64_t start)
{
    enum { LENGTH = 1, PROTECTION, FLAGS, DESCRIPTOR, OFFSET };
    enum syscall_role role = rule_for(call->number)->role;
    uint64_t given[6];
    for (int i = 0; i < 6; i++)
        given[i] =
            role == ROLE_MMAP_INDIRECT ? guest_word(call->arguments[0], i) : call->arguments[i];
    uint32_t flags = flags_for(given[PROTECTION]);
    bool is_shared = given[FLAGS] & MAP_SHARED;
    if (!(given[FLAGS] & MAP_ANONYMOUS) && !is_zero_device(given[DESCRIPTOR]))
        log_file(start, given[LENGTH], flags, is_shared, given[DESCRIPTOR],
                 given[OFFSET] << (role == ROLE_MMAP_PAGES ? 12 : 0));
    else if (is_shared)
        log_shared(start, given[LENGTH], flags, object_for(ANONYMOUS, arena->sequence++), 0);
    else
        log_map(start, given[LENGTH], flags, 0, 0);
}

static void log_munmap(const struct call *call, UNUSED uint64_t result)
{
    forget_views(call->arguments[0], whole_pages(call->arguments[1]));
    log_op((struct op){OP_UNMAP, .address = call->arguments[0],
                       .size = whole_pages(call->arguments[1])}, NULL);
}

static void log_mprotect(const struct call *call, UNUSED uint64_t result)
{
    const uint64_t *given = call->arguments;
    claim(given[0], given[0] + given[1]); /* The main stack may grow this way. */
    log_op((struct op){OP_PROTECT, 0, flags_for(given[2]), given[0], whole_pages(given[1]), 0, 0},
           NULL);
}

/* A file may have more behind what was mapped of it. */
static void log_mremap(const struct call *call, uint64_t start)
{
    uint64_t old_size = whole_pages(call->arguments[1]), size = whole_pages(call->arguments[2]);
    claim(start, start + size);
    log_op((struct op){OP_MOVE, 0, MAPS_USABLE, start, size, call->arguments[0], old_size}, NULL);
    struct view view = view_from(call->arguments[0]);
    forget_views(call->arguments[0], old_size);
    forget_views(start, size);
    if (view.kind)
        add_view((struct view){start, size, view.object, view.offset, view.kind});
    if (size > old_size && view.kind > VIEW_KEPT)
        log_over_zeros(start + old_size, size - old_size);
}

static uint64_t heap_end;

/* QEMUs differ in how much they clear of the pages at either end. */
static void log_brk(const struct call *call, uint64_t end)
{
    uint64_t old = heap_end;
    heap_end = end;
    if (end <= old || !call->arguments[0])
        return;
    if (whole_pages(end) > whole_pages(old)) {
        log_map(whole_pages(old), end - whole_pages(old), MAPS_USABLE, 0, 0);
        log_contents(end, whole_pages(end) - end, -1, 0);
    }
    log_memory(old, whole_pages(old) - old);
}

static void log_attachment(int id, uint64_t start)
{
    struct shmid_ds segment = {0};
    shmctl(id, IPC_STAT, &segment);
    ask_for_solitude(id, false, "/SYSV");
    log_shared(start, segment.shm_segsz, MAPS_USABLE, object_for(SYSTEM_V, id), 0);
    log_contents(start, segment.shm_segsz, -1, 0);
}

static void log_shmat(const struct call *call, uint64_t start)
{
    log_attachment(call->arguments[0], start);
}

static void log_shmdt(const struct call *call, UNUSED uint64_t result)
{
    forget_views(call->arguments[0], view_from(call->arguments[0]).size);
}

static void log_ipc(const struct call *call, UNUSED uint64_t result)
{
    if ((uint16_t)call->arguments[0] == IPC_ATTACH)
        log_attachment(call->arguments[1], guest_word(call->arguments[3], 0));
    else if ((uint16_t)call->arguments[0] == IPC_DETACH)
        forget_views(call->arguments[4], view_from(call->arguments[4]).size);
}

typedef void logger(const struct call *, uint64_t result);

static logger *loggers[GUEST_SYSCALLS];

void log_mapping_call(const struct call *call)
{
    if ((uint64_t)call->number < GUEST_SYSCALLS && loggers[call->number] && !is_error(call->result))
        loggers[call->number](call, guest_unsigned(call->result));
}

/* QEMU passes on only some advice, so this is told of what reaches the host. */
static void log_advice(void *start, size_t size, int advice)
{
    uint64_t address = (char *)start - (char *)host_address(0);
    if (self.has_begun && (advice == MADV_DONTNEED || advice == MADV_REMOVE ||
                           advice == MADV_WIPEONFORK || advice == MADV_KEEPONFORK))
        log_op((struct op){OP_ADVISE, 0, advice, address, size, 0, 0}, NULL);
    if (self.has_begun && advice == MADV_DONTNEED)
        log_discarded_views(address, size);
}

void watch_mappings(void)
{
    static const struct {
        const char *name;
        logger *log;
    } CALLS[] = {{"mmap", log_mmap},     {"mmap2", log_mmap},        {"munmap", log_munmap},
                 {"mremap", log_mremap}, {"mprotect", log_mprotect}, {"brk", log_brk},
                 {"shmat", log_shmat},   {"shmdt", log_shmdt},       {"ipc", log_ipc}};
    for (size_t i = 0; i < sizeof CALLS / sizeof *CALLS; i++)
        if (syscall_number(CALLS[i].name) >= 0)
            loggers[syscall_number(CALLS[i].name)] = CALLS[i].log;
    watch_advice(log_advice);
}

/* ---- What QEMU has loaded ---- */

void log_qemus_table(uint64_t start, uint64_t size)
{
    log_map(start, size, MAPS_USABLE, 0, 0);
    log_contents(start, whole_pages(size), -1, 0);
}

static struct part {
    struct load load;
    uint64_t key;
} *parts;
static size_t part_count;

/* What QEMU maps before the program, as Arm's page of helpers, it maps in a replay too. */
void keep_loaded_part(const struct load *load)
{
    if (!load->is_mapped || (!part_count && load->file < 0))
        return;
    parts = realloc(parts, ++part_count * sizeof *parts);
    parts[part_count - 1] = (struct part){*load, load->file < 0 ? 0 : keep_file(load->file, 0)};
}

/* The others need no look. */
void for_touched_pages(uint64_t start, uint64_t size, void (*log)(uint64_t address, uint64_t size))
{
    uint8_t is_there[PAGE];
    uint64_t page = getpagesize();
    for (uint64_t done = 0; done < size; done += page) {
        size_t index = done / page % sizeof is_there;
        if (!index && mincore(host_address(start + done),
                              smaller(size - done, sizeof is_there * page), is_there))
            memset(is_there, 1, sizeof is_there);
        if (is_there[index] & 1)
            log(start + done, page);
    }
}

void log_loaded_parts(void)
{
    uint64_t sp = guest_sp();
    if (getpagesize() != PAGE)
        tell_of_outsider("parts of the program, as this host's pages are larger than 4 KiB");
    for (struct part *each = parts; each < parts + part_count; each++) {
        const struct load *it = &each->load;
        uint32_t flags = MAPS_USABLE | (each->key ? MAPS_FILE : 0);
        log_map(it->start, it->size, flags, each->key, it->offset);
        if (sp - it->start < it->size && each > parts) /* The program was loaded just before. */
            heap_end = each[-1].load.start + each[-1].load.size;
    }
    for (struct part *each = parts; each < parts + part_count; each++) {
        const struct load *it = &each->load;
        if (it->file < 0)
            for_touched_pages(it->start, it->size, log_over_zeros);
        else if (!each->key)
            log_contents(it->start, it->size, -1, 0);
        else if (it->is_writable) /* Its zeros start within this page. */
            log_memory(it->start + whole_pages(it->size) - PAGE, PAGE);
    }
    free(parts);
}
