/* Logs what a syscall sent. A replay checks that against its own memory, and shows it if it went to
 * the run's stdout or stderr. What went into a file that is mapped is an input too. */
#include <fnmatch.h>
#include <linux/falloc.h>
#include <linux/net.h>
#include <sys/sysmacros.h>

#include "record.h"
#include "user/code/code_origins.h"

enum source { NONE, BUFFER, VECTORS, MESSAGE, FROM_FILE, TRUNCATES, ALLOCATES, SOCKETCALL };
enum { MOST_VECTORS = 1024, MESSAGE_VECTORS = 2, MESSAGE_VECTOR_COUNT };

/* Which argument is the descriptor, and for FROM_FILE the other one and its offset's address. */
static struct sending {
    const char *name;
    uint8_t source, target, file, file_offset;
    bool has_offset;
} sendings[GUEST_SYSCALLS];

static const struct sending SENDINGS[] = {
    {"write", .source = BUFFER},
    {"send", .source = BUFFER},
    {"sendto", .source = BUFFER},
    {"pwrite64", BUFFER, .has_offset = true},
    {"writev", .source = VECTORS},
    {"vmsplice", .source = VECTORS},
    {"pwritev", VECTORS, .has_offset = true},
    {"pwritev2", VECTORS, .has_offset = true},
    {"sendmsg", .source = MESSAGE},
    {"sendfile", FROM_FILE, .file = 1, .file_offset = 2},
    {"sendfile64", FROM_FILE, .file = 1, .file_offset = 2},
    {"copy_file_range", FROM_FILE, .target = 2, .file_offset = 1},
    {"splice", FROM_FILE, .target = 2, .file_offset = 1},
    {"ftruncate", .source = TRUNCATES},
    {"ftruncate64", .source = TRUNCATES},
    {"fallocate", .source = ALLOCATES},
    {"socketcall", .source = SOCKETCALL},
};
static const struct sending BY_SOCKETCALL[] = {
    [SYS_SEND].source = BUFFER, [SYS_SENDTO].source = BUFFER, [SYS_SENDMSG].source = MESSAGE};
static const struct sending BY_NAME = {.source = TRUNCATES};

void watch_outputs(void)
{
    for (size_t i = 0; i < sizeof SENDINGS / sizeof *SENDINGS; i++)
        if (syscall_number(SENDINGS[i].name) >= 0)
            sendings[syscall_number(SENDINGS[i].name)] = SENDINGS[i];
}

static THREAD_LOCAL struct {
    const struct sending *how;
    uint32_t stream;
    uint64_t arguments[6], offset;
    uint64_t sum; /* of a buffer that is shown, if others may change it meanwhile */
    uint64_t file, old_size; /* its object, or 0 unless it is a regular one */
    enum file_role role;
    uint64_t object; /* if it is shared */
    bool has_view;   /* a private one */
    bool may_be_memory;
} call;

/* If both lead to one file, or to nothing, only the number tells which is meant. */
static uint32_t stream_of(int descriptor, const struct stat *file)
{
    bool is[2];
    for (int i = 0; i < 2; i++)
        is[i] = guest->inputs.outputs[i][0] == file->st_dev &&
                guest->inputs.outputs[i][1] == file->st_ino;
    if ((descriptor == 1 || descriptor == 2) && is[descriptor - 1])
        return descriptor;
    return S_ISCHR(file->st_mode) && file->st_rdev == makedev(1, 3) ? 0 : is[0] ? 1 : 2 * is[1];
}

static const struct sending *unpack_socketcall(const uint64_t arguments[6])
{
    for (int i = 0; i < 3; i++)
        call.arguments[i] = guest_word(arguments[1], i);
    return &BY_SOCKETCALL[arguments[0] <= SYS_SENDMSG ? arguments[0] : 0];
}

static bool look_at_file(struct stat *file)
{
    struct target target;
    if (call.how != &BY_NAME)
        return fstat(call.arguments[call.how->target], file) == 0;
    return find_target(call.role, call.arguments, &target) &&
           fstatat(target.folder, target.path, file, 0) == 0;
}

static bool is_mapped(void)
{
    call.object = call.file && is_shared_object(call.file) ? call.file : 0;
    call.has_view = call.file && has_private_view(call.file);
    if (call.object)
        join_sharers();
    return call.object || call.has_view;
}

static uint64_t sum_of_shown_buffer(void)
{
    uint8_t bytes[OP_BYTES];
    uint64_t sum = 0, size = call.stream && call.how->source == BUFFER ? call.arguments[2] : 0;
    for (size_t done = 0, count = 1; takes_turns() && done < size && count; done += count) {
        count = guest_read(call.arguments[1] + done, bytes, smaller(size - done, sizeof bytes));
        sum = checksum(sum, bytes, count);
    }
    return sum;
}

bool before_output(int64_t number, const uint64_t arguments[6])
{
    struct stat file;
    memcpy(call.arguments, arguments, sizeof call.arguments);
    call.role = rule_for(number)->file_role;
    call.how = &sendings[(uint64_t)number < GUEST_SYSCALLS ? number : 0];
    if (call.how->source == SOCKETCALL)
        call.how = unpack_socketcall(arguments);
    else if (call.role && call.role <= FILES_TRUNCATE)
        call.how = &BY_NAME;
    if (!call.how->source || !look_at_file(&file)) {
        call.how = NULL;
        return false;
    }
    call.stream = stream_of(call.arguments[call.how->target], &file);
    call.file = S_ISREG(file.st_mode) ? object_of(&file) : 0;
    call.old_size = file.st_size;
    call.may_be_memory = call.file && !file.st_size && !major(file.st_dev);
    call.sum = sum_of_shown_buffer();
    return is_mapped();
}

static void log_shared_write(const uint8_t *bytes, size_t size)
{
    if (call.object)
        log_op((struct op){OP_SHARED_WRITE, size, .object = call.object, .offset = call.offset},
               bytes);
    call.offset += size;
}

/* The kernel may have filled these buffers already, and a replay has their old bytes. */
static THREAD_LOCAL struct reading {
    struct reading *next;
    uint64_t start, size;
} reading;
static struct reading *readings;

void begin_reading(uint64_t start, uint64_t size)
{
    reading = (struct reading){readings, start, size};
    readings = &reading;
}

void end_reading(void)
{
    for (struct reading **link = &readings; reading.size && *link; link = &(*link)->next)
        if (*link == &reading) {
            *link = reading.next;
            break;
        }
    reading.size = 0;
}

void forget_readings(void)
{
    readings = NULL;
}

static bool is_being_read_into(uint64_t address, uint64_t size)
{
    const struct reading *each = readings;
    while (each && (each->start >= address + size || each->start + each->size <= address))
        each = each->next;
    return each;
}

static void log_stretch(uint64_t address, uint64_t size)
{
    uint8_t bytes[OP_BYTES];
    bool is_unsure = is_being_read_into(address, size);
    uint64_t sum = 0, done = 0;
    for (size_t count; done < size; done += count) {
        if (!(count = guest_read(address + done, bytes, smaller(size - done, OP_BYTES))))
            break;
        sum = checksum(sum, bytes, count);
        log_shared_write(bytes, count);
        if (is_unsure && call.stream)
            log_op((struct op){OP_OUTPUT, count, .flags = call.stream}, bytes);
    }
    if (done && !is_unsure)
        log_op((struct op){OP_OUTPUT, 0, call.stream, address, done, (uint32_t)sum, 0}, NULL);
}

static void log_buffer(uint64_t address, uint64_t size)
{
    for (uint64_t done = 0; done < size; done += LARGEST_OUTPUT)
        log_stretch(address + done, smaller(size - done, LARGEST_OUTPUT));
}

static void log_vectors(uint64_t array, uint64_t count, uint64_t total)
{
    for (uint64_t i = 0; i < smaller(count, MOST_VECTORS) && total; i++) {
        uint64_t size = smaller(guest_word(array, 2 * i + 1), total);
        log_buffer(guest_word(array, 2 * i), size);
        total -= size;
    }
}

/* These bytes never were in the process. */
static void log_copy(const uint64_t arguments[6], uint64_t size)
{
    int file = arguments[call.how->file];
    uint64_t pointer = arguments[call.how->file_offset];
    size_t width = strcmp(call.how->name, "sendfile") ? sizeof(uint64_t) : guest->word_size;
    uint64_t end = pointer ? guest_number(pointer, width) : (uint64_t)lseek(file, 0, SEEK_CUR);
    uint8_t bytes[OP_BYTES];
    for (ssize_t count; size && (call.stream || call.object); size -= count) {
        if ((count = pread(file, bytes, smaller(size, sizeof bytes), end - size)) <= 0)
            return tell_of_outsider("output that was spliced from a pipe");
        log_shared_write(bytes, count);
        if (call.stream)
            log_op((struct op){OP_OUTPUT, count, .flags = call.stream}, bytes);
    }
}

static void log_clearing(uint64_t offset, uint64_t size)
{
    if (call.object && size)
        log_op((struct op){OP_SHARED_CLEAR, .size = size, .object = call.object, .offset = offset},
               NULL);
    if (call.has_view)
        log_private_views(call.file, offset, size);
}

/* A 32-bit guest's is in two arguments. Only pwrite64's are in its byte order, and aligned. */
static uint64_t offset_in(const uint64_t arguments[6], int first, bool is_aligned)
{
    first += is_aligned && guest->traits & TRAIT_ALIGNED_PAIRS && first % 2;
    return arguments[first] | (guest->word_size == 4 ? arguments[first + 1] << 32 : 0);
}

static uint64_t offset_of_write(const uint64_t arguments[6], uint64_t size)
{
    const struct sending *how = call.how;
    uint64_t offset = how->has_offset ? offset_in(arguments, 3, how->source == BUFFER) : UINT64_MAX;
    if (how->target && arguments[how->target + 1])
        return guest_number(arguments[how->target + 1], sizeof(uint64_t)) - size;
    if (offset == UINT64_MAX)
        return lseek(arguments[how->target], 0, SEEK_CUR) - size;
    return fcntl(arguments[0], F_GETFL) & O_APPEND ? call.old_size : offset;
}

/* Of a process's memory in /proc. */
static void log_poke(const uint64_t arguments[6], uint64_t size)
{
    char path[PATH_MAX];
    if (!call.may_be_memory || !path_of_descriptor(arguments[0], path) ||
        fnmatch("/proc/*/mem", path, 0))
        return;
    if (atoi(path + strlen("/proc/")) == getpid())
        log_memory(offset_of_write(arguments, size) - (uintptr_t)host_address(0), size);
    else
        tell_of_outsider("what one process wrote into another's memory");
}

static void log_sent(const uint64_t arguments[6], uint64_t size)
{
    switch (call.how->source) {
    case BUFFER:
        return log_buffer(arguments[1], size);
    case VECTORS:
        return log_vectors(arguments[1], arguments[2], size);
    case MESSAGE:
        return log_vectors(guest_word(arguments[1], MESSAGE_VECTORS),
                           guest_word(arguments[1], MESSAGE_VECTOR_COUNT), size);
    default:
        return log_copy(arguments, size);
    }
}

void log_output(uint64_t result)
{
    const uint64_t *arguments = call.arguments;
    struct stat file;
    if (!call.how)
        return;
    if (call.sum && call.sum != sum_of_shown_buffer())
        tell_of_outsider("the exact output of a write whose buffer another thread changed");
    bool has_readers = is_mapped(); /* Another thread may have mapped it meanwhile. */
    if (call.how->source == TRUNCATES) {
        if (has_readers && look_at_file(&file) && (uint64_t)file.st_size < call.old_size)
            log_clearing(file.st_size, call.old_size - file.st_size);
    } else if (call.how->source == ALLOCATES) {
        if (arguments[1] & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
            log_clearing(offset_in(arguments, 2, false),
                         offset_in(arguments, guest->word_size == 4 ? 4 : 3, false));
    } else {
        uint64_t offset = call.offset = has_readers ? offset_of_write(arguments, result) : 0;
        log_sent(arguments, result);
        if (call.has_view)
            log_private_views(call.file, offset, result);
        log_poke(arguments, result);
    }
}
