/* The kernel's tasks, by the address of their task_struct, and what the controller hears of them.
 */
#include "system.h"

enum { BUCKETS = 1 << 12, COMMAND_BYTES = 4096 };

static struct kernel_task *buckets[BUCKETS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static struct kernel_task **link_to(uint64_t address)
{
    struct kernel_task **link = &buckets[address * 0x9e3779b97f4a7c15ull >> 52];
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    return link;
}

static void read_name(const struct kernel_task *task, char name[TASK_NAME_BYTES])
{
    memset(name, 0, TASK_NAME_BYTES);
    if (kernel->task_name && task->address)
        guest_read(task->address + kernel->task_name, name, TASK_NAME_BYTES - 1);
}

/* Without the kernel's types, tasks are numbered as they appear, and each counts as a process. */
static void read_ids(struct kernel_task *task)
{
    static _Atomic uint32_t made_up;
    if (kernel->task_tid) {
        task->tid = guest_number(task->address + kernel->task_tid, 4);
        task->pid = guest_number(task->address + kernel->task_pid, 4);
    } else {
        task->tid = task->pid = ++made_up;
    }
}

static uint32_t process_image_of_process(uint32_t pid)
{
    for (size_t i = 0; i < BUCKETS; i++)
        for (const struct kernel_task *each = buckets[i]; each; each = each->next)
            if (each->pid == pid && each->process_image)
                return each->process_image;
    return ++arena->process_images;
}

static struct kernel_task *add_task(uint64_t address)
{
    struct kernel_task **link = link_to(address);
    if (!*link && !(*link = calloc(1, sizeof **link)))
        give_up("out of memory");
    **link = (struct kernel_task){.address = address, .next = (*link)->next};
    read_ids(*link);
    return *link;
}

static bool is_idle(uint64_t address)
{
    char name[TASK_NAME_BYTES];
    if (kernel->task_tid)
        return guest_number(address + kernel->task_tid, 4) == 0;
    read_name(&(struct kernel_task){.address = address}, name);
    return strncmp(name, "swapper", strlen("swapper")) == 0;
}

struct kernel_task *find_task(uint64_t address)
{
    struct kernel_task *task = &here.vcpu->idle;
    if (task->address == address)
        return task;
    pthread_mutex_lock(&table_lock);
    if (*link_to(address)) {
        task = *link_to(address);
    } else if (is_idle(address)) {
        task->address = address;
    } else {
        task = add_task(address);
        task->process_image = process_image_of_process(task->pid);
    }
    pthread_mutex_unlock(&table_lock);
    return task;
}

void remove_task(struct kernel_task *task)
{
    pthread_mutex_lock(&table_lock);
    *link_to(task->address) = task->next;
    pthread_mutex_unlock(&table_lock);
    free(task);
}

#define FOR_EACH_THREAD(each, task)                                              \
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)                          \
        for (struct kernel_task *each = buckets[bucket]; each; each = each->next) \
            if (each->process_image == (task)->process_image)

static uint64_t rank_for(const struct kernel_task *task, uint32_t signal)
{
    return task->signal == signal && !task->is_bystander ? task->signal_rank : 0;
}

bool took_signal(struct kernel_task *task, uint32_t signal)
{
    if (task->is_bystander)
        return false;
    struct kernel_task *taker = task;
    pthread_mutex_lock(&table_lock);
    FOR_EACH_THREAD(each, task)
        taker = rank_for(each, signal) > rank_for(taker, signal) ? each : taker;
    FOR_EACH_THREAD(each, task)
        each->is_bystander = each != taker;
    pthread_mutex_unlock(&table_lock);
    return taker == task;
}

static void note_process_image(struct kernel_task *task, enum process_image_origin origin,
                               uint32_t parent, uint64_t arguments)
{
    struct PACKED {
        struct process_image_note process_image;
        char command[COMMAND_BYTES];
    } note;
    note.process_image =
        (struct process_image_note){{.process_image = task->process_image}, parent, task->pid};
    ssize_t size = arguments ? read_strings(arguments, note.command, COMMAND_BYTES) : 0;
    /* The detail also gives the bytes of padding, which look like empty arguments. */
    unsigned detail =
        origin | (size > 0 ? -size & 3 : 0) << 2 | task->is_narrow * PROCESS_IMAGE_IS_NARROW;
    write_note(REC_PROCESS_IMAGE, detail, &note.process_image.note,
               sizeof note.process_image + (size > 0 ? size : 0));
    task->is_announced = true;
}

void announce_task(struct kernel_task *task)
{
    struct name_note note = {{.process_image = task->process_image}, .tid = task->tid};
    if (!task->is_announced)
        note_process_image(task, PROCESS_IMAGE_FOUND, 0, 0);
    if (task == &here.vcpu->idle)
        snprintf(note.name, sizeof note.name,
                 kernel->state == KERNEL_NONE ? "vCPU %u" : "swapper/%u",
                 (unsigned)(here.vcpu - vcpus));
    else
        read_name(task, note.name);
    /* In user mode the kernel's memory is out of reach; the next switch will tell. */
    if (note.name[0] && strcmp(note.name, task->name) != 0) {
        memcpy(task->name, note.name, sizeof task->name);
        write_note(REC_NAME, 0, &note.note, sizeof note);
    }
}

struct kernel_task *add_child(uint64_t address)
{
    const struct kernel_task *parent = here.vcpu->task;
    pthread_mutex_lock(&table_lock);
    struct kernel_task *child = add_task(address);
    pthread_mutex_unlock(&table_lock);
    bool is_process = child->pid == child->tid;
    child->process_image = is_process ? ++arena->process_images : parent->process_image;
    child->environment = parent->environment;
    child->is_narrow = parent->is_narrow;
    if (!is_tracing)
        return child;
    /* A syscall that began before tracing did leaves the child with frames that we never saw. */
    bool is_in_syscall = parent->syscall.period == period;
    child->born = period;
    child->is_kernels = is_process && !parent->has_made_syscall;
    if (is_process)
        note_process_image(child,
                           child->is_kernels ? PROCESS_IMAGE_OF_KERNEL : PROCESS_IMAGE_FORKED,
                           parent->process_image, 0);
    if (is_process && is_in_syscall && parent->syscall.shares_stack)
        write_event(REC_FORK, 0, &child->process_image, sizeof child->process_image);
    else if (!child->is_kernels && !is_in_syscall)
        child->born = 0;
    return child;
}

void start_program(uint64_t sp)
{
    struct kernel_task *task = here.vcpu->task;
    uint32_t before = task->process_image, state = 0;
    write_event(REC_SWITCH, SWITCH_ENDS | SWITCH_BY_EXEC, &state, sizeof state);
    task->process_image = ++arena->process_images;
    task->born = period;
    task->is_kernels = false;
    task->name[0] = 0;
    task->is_narrow = is_narrow_stack(sp);
    self.narrow = task->is_narrow ? narrow_guest() : NULL;
    task->environment = record_accesses ? initial_environment(sp) : NULL;
    task->tid = task->pid; /* even if another thread made the exec */
    note_process_image(task, PROCESS_IMAGE_EXECED, before, sp + guest_at_hand()->word_size);
    self.narrow = NULL;
    write_task();
}

unsigned machine_secret_bytes(uint64_t address, size_t size, uint64_t value, bool is_store)
{
    const struct kernel_task *task = here.vcpu->task;
    bool by_kernel = !here.vcpu->in_user;
    uint64_t marked_at = marked_address(task->process_image, address);
    /* Nothing tells which of the kernel's accesses move the file's bytes. */
    if (by_kernel && task->syscall.period && task->syscall.role == ROLE_READ &&
        reads_private(task)) {
        if (is_store)
            mark_private(marked_at, size, !is_kernel_address(address));
        return (1u << size) - 1;
    }
    return secret_bytes(task->given_to_exec ?: task->environment, address, size, value, is_store,
                        by_kernel) |
           (LOAD(has_private_bytes) ? private_bytes(marked_at, size, value, is_store) : 0);
}
