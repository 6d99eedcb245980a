/* Does a guest's exec: of a QEMU that runs the program, or else of the program itself. */
#include "exec.h"
#include "user/repairs/repairs.h"
#include "user/schedule/scheduler.h"

enum {
    /* Linux's limits for one string, and for all with their pointers. */
    LONGEST_STRING = 128 << 10,
    MOST_BYTES = 6 << 20,
    TEXT_BYTES = 2 * MOST_BYTES, /* with our prefixes */
    MOST_STRINGS = MOST_BYTES / 8,
    OWN_STRINGS = LAUNCH_BYTES,
    NOTE_BYTES = 4096,
};

/* It is mostly never touched. */
struct exec {
    int folder, flags;
    uint64_t mask; /* the guest's */
    char path[PATH_MAX];
    struct program program;
    struct launch launch;
    size_t argument_count, variable_count, used, native_bytes;
    char *arguments[MOST_STRINGS + 1], *variables[MOST_STRINGS + 1];
    const char *qemus_arguments[MOST_STRINGS + OWN_STRINGS];
    const char *qemus_variables[MOST_STRINGS + OWN_STRINGS]; /* the guest's come first */
    char text[TEXT_BYTES + LONGEST_STRING];
};

static THREAD_LOCAL int last_error;

/* ---- The guest's strings ---- */

/* Given `wrapped`, it also lists them there with the prefixes of handover.c. Gives an errno. */
static int copy_strings(struct exec *it, uint64_t array, char **strings, const char **wrapped,
                        size_t *count)
{
    for (uint64_t string; array; ++*count) {
        if (!read_guest_word(array, *count, &string))
            return EFAULT;
        if (!string)
            break;
        if (wrapped) {
            wrapped[*count] = it->text + it->used;
            it->used += sprintf(it->text + it->used, "_%zu=", *count);
        }
        strings[*count] = it->text + it->used;
        ssize_t length = guest_string(string, strings[*count], LONGEST_STRING);
        if (length < 0)
            return EFAULT;
        it->used += length + 1;
        it->native_bytes += length + 1 + sizeof(char *);
        if (length == LONGEST_STRING || it->native_bytes > MOST_BYTES)
            return E2BIG;
    }
    return 0;
}

/* Adds the arguments that the ELF file gets. */
static const char **add_arguments(const struct exec *it, const char **list)
{
    const char *const *word = it->program.first_word;
    if (!*word)
        *list++ = it->arguments[0] ?: "";
    while (*word)
        *list++ = *word++;
    for (size_t i = 1; i < it->argument_count; i++)
        *list++ = it->arguments[i];
    *list = NULL;
    return list;
}

/* ---- Asking the controller ---- */

static void tell(enum exec_news news, uint32_t ticket, uint32_t value)
{
    struct exec_note note = {{.process_image = process_image}, ticket, value};
    if (self.traced)
        write_note(REC_EXEC, news, &note.note, sizeof note);
}

struct PACKED letter {
    struct exec_note head;
    char text[NOTE_BYTES];
};

static void post(struct letter *letter, enum exec_news news)
{
    write_note(REC_EXEC, news, &letter->head.note, sizeof letter->head + letter->head.value);
    letter->head.value = 0;
}

static void add_bytes(struct letter *letter, const void *bytes, size_t size)
{
    for (size_t done = 0, step; done < size; done += step) {
        if (letter->head.value == NOTE_BYTES)
            post(letter, EXEC_MORE);
        step = smaller(size - done, NOTE_BYTES - letter->head.value);
        memcpy(letter->text + letter->head.value, (const char *)bytes + done, step);
        letter->head.value += step;
    }
}

static void add_strings(struct letter *letter, const char *const *strings)
{
    for (; *strings; strings++)
        add_bytes(letter, *strings, strlen(*strings) + 1);
}

/* Gives the ticket, with the answer in it->launch; or 0 if nobody answers. */
static uint32_t ask(struct exec *it, const struct exec_request *request,
                    const struct passage *passage)
{
    while (self.traced && controller_is_listening()) {
        uint32_t ticket = ++arena->mailbox.tickets, seen;
        struct letter letter = {.head = {{.process_image = process_image}, ticket, 0}};
        add_bytes(&letter, request, sizeof *request);
        add_strings(&letter, (const char *[]){it->program.given, it->program.real,
                                              passage->tools_name, passage->socket_name, NULL});
        add_arguments(it, it->qemus_arguments);
        add_strings(&letter, it->qemus_arguments);
        post(&letter, EXEC_ASKS);
        if (request->obstacle && !request->socket_inode)
            return ticket; /* The answer is plain, and the controller knows us by our pid. */
        ring_doorbell();

        struct launch *answer = &arena->mailbox.answers[ticket % EXEC_ANSWERS];
        while ((seen = answer->ticket) < ticket && controller_is_listening())
            futex_wait(&answer->ticket, seen, PATIENCE_MS);
        memcpy(it->launch.text, answer->text, LAUNCH_BYTES - 2);
        atomic_thread_fence(memory_order_acquire);
        if (seen == ticket && answer->ticket == ticket)
            return ticket;
        tell(EXEC_FAILED, ticket, EAGAIN); /* We were so slow that a later answer took its place. */
    }
    return 0;
}

static void take_standby(struct exec *it)
{
    memset(it->launch.text, 0, 2);
    for (int i = 0; i < STANDBY_LAUNCHES; i++)
        if (arena->mailbox.standby[i].ticket &&
            arena->mailbox.standby[i].elf_kind == it->program.elf_kind)
            memcpy(it->launch.text, arena->mailbox.standby[i].text, LAUNCH_BYTES - 2);
}

/* ---- The two kinds of exec ---- */

/* An exec gives the thread its process's id before the kernel looks for the locks that it holds. */
static int exec(int folder, const char *path, const void *arguments, const void *variables,
                int flags)
{
    set_holder(&self.slot->owner, getpid());
    host_exec(folder, path, arguments, variables, flags);
    set_holder(&self.slot->owner, self.slot->tid);
    return errno;
}

static uint64_t change_mask(int how, uint64_t mask)
{
    uint64_t before;
    syscall(SYS_rt_sigprocmask, how, &mask, &before, sizeof mask);
    return before;
}

static const char **add_list(const char **list, const char **text)
{
    for (; **text; *text += strlen(*text) + 1)
        *list++ = *text;
    ++*text;
    return list;
}

/* Whether the guest's own strings are within Linux's limit, which is a quarter of the stack's. */
static bool would_fit(const struct exec *it)
{
    size_t bytes = it->native_bytes + strlen(it->program.given) + 1;
    for (const char *const *word = it->program.first_word; *word; word++)
        bytes += strlen(*word) + 1;
    if (*it->program.first_word && it->argument_count)
        bytes -= strlen(it->arguments[0]) + 1;
    return bytes <= LONGEST_STRING || bytes <= guests_limit(RLIMIT_STACK) / 4;
}

static int exec_qemu(struct exec *it, const struct passage *passage, uint32_t ticket)
{
    const struct program *program = &it->program;
    const char *text = it->launch.text, **word = add_list(it->qemus_arguments, &text);
    add_arguments(it, word + 3);
    word[0] = "-0", word[1] = word[3], word[2] = "--", word[3] = program->given;

    char given[GIVEN_BYTES + 32], real[PATH_MAX + 32], name[64], numbers[256] = "";
    sprintf(given, "EMUTRACE_EXECFN=%s", program->given);
    sprintf(real, "EMUTRACE_EXE=%s", program->real);
    sprintf(name, "EMUTRACE_COMM=%s", program->name);
    word = add_list(it->qemus_variables + it->variable_count, &text);
    memcpy(word, (const char *[]){given, real, name, numbers, NULL}, 5 * sizeof *word);

    FILE *handover = fmemopen(numbers, sizeof numbers, "w");
    setbuf(handover, NULL);
    fprintf(handover, "EMUTRACE_HANDOVER=,ticket=%u,mask=%lu,program=%d", ticket, it->mask,
            program->file);
    describe_passage(passage, handover);
    fcntl(program->file, F_SETFD, 0);
    int error = exec(AT_FDCWD, *it->qemus_arguments, it->qemus_arguments, it->qemus_variables, 0);
    struct rlimit stack;
    if (error == E2BIG && getrlimit(RLIMIT_STACK, &stack) == 0) { /* Our words don't fit. */
        fprintf(handover, ",stack=%lu", stack.rlim_cur);
        struct rlimit larger = {smaller(4 * MOST_BYTES, stack.rlim_max), stack.rlim_max};
        setrlimit(RLIMIT_STACK, &larger);
        error = exec(AT_FDCWD, *it->qemus_arguments, it->qemus_arguments, it->qemus_variables, 0);
        setrlimit(RLIMIT_STACK, &stack);
    }
    fcntl(program->file, F_SETFD, FD_CLOEXEC);
    fclose(handover);
    return error;
}

/* Untraced, the count of execs tells the controller of a process that is not attached. */
static int start_qemu(struct exec *it, const struct passage *passage, uint32_t ticket)
{
    arena->untraced_execs += !ticket;
    int error = exec_qemu(it, passage, ticket);
    arena->untraced_execs -= !ticket;
    return error;
}

static int leave_trace(struct exec *it)
{
    const char *own = as_own_file(it->path);
    make_limits_real(true);
    if (schedule)
        enter_kernel(true, OUTSIDE_INPUT); /* From here on it is like a call that may sleep. */
    change_mask(SIG_SETMASK, it->mask);
    int error = signal_is_waiting(change_mask(SIG_BLOCK, 0))
                    ? EINTR
                    : exec(it->folder, own ?: it->path, it->arguments, it->variables, it->flags);
    it->mask = change_mask(SIG_BLOCK, ~0ull);
    if (schedule)
        leave_kernel();
    make_limits_real(false);
    return error;
}

/* Gives the errno. It sets an obstacle if it was QEMU that did not start. */
static int attempt(struct exec *it, bool wants_tools)
{
    struct program *program = &it->program;
    struct stat status = {0};
    fstat(program->file, &status);
    struct exec_request request = {
        .device = status.st_dev, .inode = status.st_ino, .program = program->file, .pid = getpid(),
        .user = geteuid(), .obstacle = program->obstacle, .error = program->error};
    struct passage passage;
    open_passage(&passage, &request, wants_tools);
    uint32_t ticket = ask(it, &request, &passage);
    if (!ticket)
        take_standby(it);
    int error;
    if (program->obstacle || !*it->launch.text) {
        error = leave_trace(it);
    } else {
        error = enter_passage(&passage, &request) ? start_qemu(it, &passage, ticket) : ENOENT;
        program->obstacle = OBSTACLE_NO_QEMU;
        program->error = error;
    }
    close_passage(&passage);
    tell(EXEC_FAILED, ticket, error);
    return error;
}

static int run_program(struct exec *it)
{
    struct program *program = &it->program;
    if (!would_fit(it))
        return E2BIG;
    if (!program->obstacle && !can_start_threads())
        program->obstacle = OBSTACLE_NO_THREADS;
    bool wants_tools = !program->obstacle && !can_reach_plugin();
    int error = attempt(it, wants_tools);
    if (program->obstacle == OBSTACLE_NO_QEMU && !wants_tools && error != E2BIG) {
        program->obstacle = OBSTACLE_NONE;
        error = attempt(it, true);
    }
    return program->obstacle == OBSTACLE_NO_QEMU ? attempt(it, false) : error;
}

static int read_and_run(struct exec *it, const uint64_t pointers[3])
{
    ssize_t length = guest_string(pointers[0], it->path, PATH_MAX);
    if (length < 0 || length == PATH_MAX)
        return length < 0 ? EFAULT : ENAMETOOLONG;
    int error = open_program(&it->program, it->folder, it->path, it->flags)
                    ?: copy_strings(it, pointers[1], it->arguments, NULL, &it->argument_count)
                    ?: copy_strings(it, pointers[2], it->variables, it->qemus_variables,
                                    &it->variable_count)
                    ?: run_program(it);
    if (it->program.file >= 0)
        close(it->program.file);
    return error;
}

void follow_exec(enum syscall_role role, const uint64_t arguments[6])
{
    if (role != ROLE_EXECVE && role != ROLE_EXECVEAT)
        return;
    bool is_at = role == ROLE_EXECVEAT;
    struct exec *it = mmap(NULL, sizeof *it, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    last_error = ENOMEM;
    if (it == MAP_FAILED)
        return;
    madvise(it, sizeof *it, MADV_NOHUGEPAGE);
    it->folder = is_at ? (int)arguments[0] : AT_FDCWD;
    it->flags = is_at ? (int)arguments[4] : 0;
    /* Until the next QEMU can take them, or frequent signals would restart the call for ever. */
    it->mask = change_mask(SIG_BLOCK, ~0ull);
    /* The exec would lose a waiting one. QEMU will deliver it, and then restart the call. */
    last_error = signal_is_waiting(it->mask) ? EINTR : read_and_run(it, arguments + is_at);
    change_mask(SIG_SETMASK, it->mask);
    munmap(it, sizeof *it);
}

/* ---- QEMU's part ---- */

/* It gets a call that does nothing, but that it restarts if a signal is waiting. */
static void before_exec(struct call *call)
{
    *call = (struct call){.number = syscall_number("flock"), .arguments = {-1}};
}

static void after_exec(struct call *call)
{
    call->result = -last_error;
}

/* A signal may end a process between two QEMUs. That is no failure of the second one. */
static void around_kill(struct call *call)
{
    int32_t pid = is_call_of(call, "kill") ? call->arguments[0] : 0;
    if (call->arguments[1])
        tell(EXEC_SIGNALS, 0, pid > 0 ? pid : 0);
}

void watch_execs(void)
{
    intercept("execve execveat", before_exec, after_exec);
    intercept("kill pidfd_send_signal", around_kill, around_kill);
    watch_surroundings();
}
