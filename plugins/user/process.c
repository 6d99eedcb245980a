/* The lives of processes and threads. */
#include "user.h"
#include "user/code/code_origins.h"
#include "user/exec/exec.h"
#include "user/record/record.h"

static char emulator_name[16];
static THREAD_LOCAL uint32_t child_process_image;

static void note_process_image(uint32_t which, uint32_t parent, pid_t pid)
{
    struct process_image_note note = {{.process_image = which}, parent, pid};
    write_note(REC_PROCESS_IMAGE, 0, &note.note, sizeof note);
}

/* The parent announces the child, since only its rings know where the fork falls. */
static void before_fork(void)
{
    flush_jit_map();
    child_process_image = ++arena->process_images;
    note_process_image(child_process_image, process_image, 0);
    write_event(REC_FORK, 0, &child_process_image, sizeof child_process_image);
}

static void in_forked_child(void)
{
    uint32_t parent = process_image;
    process_image = child_process_image;
    stream_forget();
    note_process_image(process_image, parent, getpid());
    thread_begin();
    if (keeps_inputs)
        record_fork();
    find_stale_jit_map();
}

void process_begin(void)
{
    prctl(PR_GET_NAME, emulator_name);
    note_arrival();
    note_process_image(process_image, 0, getpid());
    note_initial_mappings();
    find_stale_jit_map();
    watch_unmappings();
    pthread_atfork(before_fork, NULL, in_forked_child);
}

void thread_begin(void)
{
    self.has_begun = true;
    stream_open();
    struct task task = {process_image, getpid(), self.slot->tid, guest->return_slot};
    unsigned detail = TASK_NAMES_WAITS | (self.registers ? TASK_HAS_REGISTERS : 0);
    write_event(REC_TASK, detail, &task, sizeof task);
    write_stamp(0);
    self.sample = STACK_RESUMED;
    stream_update_limit();
}

/* One thread may name another through /proc, so look there while they all still exist. */
void note_thread_name(uint32_t tid)
{
    struct name_note note = {{.process_image = process_image}, .tid = tid};
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%u/comm", tid);
    bool is_read = tid == self.slot->tid ? prctl(PR_GET_NAME, note.name) == 0
                                         : read_line(path, note.name, sizeof note.name);
    if (is_read && strcmp(note.name, emulator_name) != 0)
        write_note(REC_NAME, 0, &note.note, sizeof note);
}

/* QEMU has stopped every thread between two blocks and taken our callbacks away. */
void process_end(void)
{
    FOR_EACH_SIBLING(slot) {
        slot->ending |= END_AT_BOUNDARY;
        note_thread_name(slot->tid);
    }
}
