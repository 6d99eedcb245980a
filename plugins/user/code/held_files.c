/* Gets a mapped file to the controller while the guest's descriptor is still open. A small one goes
 * through the ring, which works from any root or namespace. A large one the controller opens while
 * we wait, and copies only when a guest is about to write to it. */
#include <elf.h>

#include "code_origins.h"

enum { SMALL_FILE = 1 << 20, LARGEST_COPY = 1 << 30 };

static uint32_t own_slot(void)
{
    stream_open();
    return self.slot - arena->slots;
}

enum reply await_reply(enum record_kind kind, unsigned detail, struct file_note *note, size_t size)
{
    note->note.process_image = process_image;
    note->slot = own_slot();
    struct slot *slot = self.slot;
    note->tid = slot->tid;
    slot->reply = REPLY_AWAITED;
    write_note(kind, detail, &note->note, size);
    ring_doorbell();
    while (slot->reply == REPLY_AWAITED && controller_is_listening())
        futex_wait(&slot->reply, REPLY_AWAITED, PATIENCE_MS);
    return slot->reply;
}

size_t add_path(struct long_note *note)
{
    return sizeof note->file + path_of_descriptor(note->file.descriptor, note->bytes);
}

/* A large file keeps its key when it is renamed, since the controller keeps its inode in use. The
 * low bit stops small files from pushing large ones out of the table. */
static uint64_t key_of(const struct stat *file)
{
    bool is_large = file->st_size > SMALL_FILE;
    struct timespec changed = is_large ? file->st_mtim : file->st_ctim;
    uint64_t facts[] = {file->st_dev, file->st_ino, file->st_size, changed.tv_sec, changed.tv_nsec};
    uint64_t key = 0;
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
        key = (key ^ facts[i]) * 0x9e3779b97f4a7c15;
        key ^= key >> 32;
    }
    return key << 1 | is_large;
}

static _Atomic uint64_t *entry_for(uint64_t key)
{
    return &arena->held_files[key % HELD_FILES];
}

/* The clock that stamps files is coarse: a second change this soon may leave the same stamp. */
static bool has_just_changed(const struct stat *file)
{
    enum { TICK_NS = 20000000 };
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double age = (now.tv_sec - file->st_ctim.tv_sec) * 1e9 + now.tv_nsec - file->st_ctim.tv_nsec;
    return age < TICK_NS;
}

static bool is_fresh(const struct stat *file)
{
    return file->st_size <= SMALL_FILE && has_just_changed(file);
}

/* Not an object file, of which a linker maps thousands. */
static bool has_program_at(int descriptor, uint64_t offset)
{
    uint8_t start[EI_NIDENT + 2];
    if (pread(descriptor, start, sizeof start, offset) != sizeof start)
        return false;
    uint8_t type = start[EI_NIDENT + guest->big_endian];
    return !memcmp(start, ELFMAG, SELFMAG) && (type == ET_EXEC || type == ET_DYN);
}

static void send_piece(struct long_note *note, size_t size)
{
    if (note->bytes[0] || memcmp(note->bytes, note->bytes + 1, size - 1))
        write_note(REC_FILE, FILE_PIECE, &note->file.note, sizeof note->file + size);
}

static void send_pieces(struct file_note file, int descriptor)
{
    struct long_note note = {.file = file};
    for (uint64_t at = 0; at < file.size && self.traced; at += FILE_PIECE_BYTES) {
        ssize_t size = pread(descriptor, note.bytes, FILE_PIECE_BYTES, at);
        if (size <= 0)
            return;
        note.file.size = at;
        send_piece(&note, size);
    }
}

static void hand_over(int descriptor, const struct stat *file, uint64_t key, bool is_writable)
{
    struct long_note note = {.file = {{.process_image = process_image},
                                      .slot = own_slot(),
                                      .key = key,
                                      .is_input = key != key_of(file),
                                      .inode = file->st_ino,
                                      .size = file->st_size,
                                      .descriptor = descriptor}};
    size_t size = add_path(&note);
    bool wants_copy = file->st_size <= (is_writable ? LARGEST_COPY : SMALL_FILE);
    if (!wants_copy && await_reply(REC_FILE, FILE_OFFERED, &note.file, size) != REPLY_SEND)
        return;
    note.file.tid = 0; /* A reply that nobody awaits would be taken for the next file's. */
    send_pieces(note.file, descriptor);
    if (size == sizeof note.file) /* This root has no /proc. The controller may find the path. */
        await_reply(REC_FILE, FILE_SENT, &note.file, size);
    else
        write_note(REC_FILE, FILE_SENT, &note.file.note, size);
}

uint64_t hold_file(int descriptor, uint64_t offset, bool is_code)
{
    struct stat file;
    if (fstat(descriptor, &file) || !S_ISREG(file.st_mode))
        return 0;
    uint64_t key = key_of(&file);
    bool is_writable = !file.st_nlink || (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
    if (*entry_for(key) == key && (offset || !(is_writable || is_fresh(&file))))
        return key;
    if (!is_code && !has_program_at(descriptor, 0) && !has_program_at(descriptor, offset))
        return 0;
    hand_over(descriptor, &file, key, is_writable);
    *entry_for(key) = key;
    return key;
}

uint64_t keep_file(int descriptor, uint64_t mapped_size)
{
    enum { SPARE_BYTES = 16 << 20, AS_INPUT = 2 };
    struct stat file;
    if (fstat(descriptor, &file) || !file.st_size)
        return 0;
    bool is_writable = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
    bool may_change = is_writable || has_just_changed(&file);
    bool is_mostly_spare = (uint64_t)file.st_size > 2 * mapped_size + SPARE_BYTES;
    if ((may_change || is_mostly_spare) && !has_program_at(descriptor, 0))
        return 0;
    uint64_t key = key_of(&file) ^ AS_INPUT ^ (uint64_t)file.st_ctim.tv_nsec << 32;
    if (may_change) /* A debugger needs a program whole, so it is kept anew at each mapping. */
        key += (arena->sequence++ + 1) << 2;
    if (*entry_for(key) != key)
        hand_over(descriptor, &file, key, false);
    return *entry_for(key) = key;
}

uint64_t hold_vdso(uint64_t address, size_t size)
{
    struct long_note note = {
        .file = {{.process_image = process_image}, .slot = own_slot(), .key = 2 * process_image}};
    size = guest_read(address, note.bytes, smaller(size, FILE_PIECE_BYTES));
    send_piece(&note, size);
    note.file.size = size;
    note.file.inode = address;
    write_note(REC_FILE, FILE_VDSO, &note.file.note, sizeof note.file);
    return note.file.key;
}

void before_writing(int folder, const char *path)
{
    struct stat file;
    if (fstatat(folder, path, &file, AT_EMPTY_PATH))
        return;
    struct file_note note = {.key = key_of(&file)};
    if (*entry_for(note.key) != note.key)
        return;
    if (file.st_size > SMALL_FILE)
        await_reply(REC_FILE, FILE_CHANGES, &note, sizeof note);
    *entry_for(note.key) = 0;
}
