/* An exec from a process that has changed its root, user or namespaces.
 *
 * It may no longer see QEMU's files, or the arena. The controller then sends it descriptors through
 * a socket: of a folder with a copy of QEMU, and of the IPC namespace that has the arena. They last
 * only from the exec until the next QEMU has loaded the plugin, so the guest never has them. */
#include <dlfcn.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "exec.h"

/* What a QEMU that can't attach the arena needs of it. */
enum {
    TABLES_START = offsetof(struct arena, guests),
    TABLES_BYTES = offsetof(struct arena, mailbox.answers) - TABLES_START,
};

static bool has_moved;
static bool lost_its_threads;

static void after_move(struct call *call)
{
    has_moved |= call->result == 0;
}

/* Linux starts no thread for one whose children go to another pid namespace, and QEMU needs one. */
static void after_new_namespace(struct call *call)
{
    bool is_setns = is_call_of(call, "setns");
    if (call->result == -EINVAL && end_helper_thread()) {
        long number = is_setns ? SYS_setns : SYS_unshare;
        call->result = syscall(number, call->arguments[0], call->arguments[1]) ? -errno : 0;
    }
    after_move(call);
    if (call->result == 0 && call->arguments[is_setns] & CLONE_NEWPID)
        lost_its_threads = true;
}

static void in_forked_child(void)
{
    lost_its_threads = false;
}

void watch_surroundings(void)
{
    has_moved = handed_over(",moved=") > 0;
    intercept("chroot pivot_root", NULL, after_move);
    intercept("unshare setns", NULL, after_new_namespace);
    pthread_atfork(NULL, NULL, in_forked_child);
}

bool can_start_threads(void)
{
    return !lost_its_threads;
}

/* access() leaves out the capabilities that the exec will drop, if the user has changed. */
bool can_reach_plugin(void)
{
    Dl_info plugin;
    return handed_over(",tools=") < 0 && dladdr(&has_moved, &plugin) &&
           access(plugin.dli_fname, R_OK) == 0 &&
           faccessat(AT_FDCWD, plugin.dli_fname, R_OK, AT_EACCESS) == 0;
}

/* ---- Before the exec ---- */

static void open_socket(struct passage *passage, struct exec_request *request)
{
    struct sockaddr_un address = {AF_UNIX, ""};
    socklen_t size = sizeof address;
    struct stat status = {0};
    uint64_t password = 0;
    passage->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (getrandom(&password, sizeof password, 0) != sizeof password ||
        bind(passage->socket, &address, sizeof address.sun_family) || /* to any abstract name */
        getsockname(passage->socket, &address, &size) || fstat(passage->socket, &status))
        return;
    memcpy(passage->socket_name, address.sun_path + 1, sizeof passage->socket_name - 1);
    request->socket = passage->socket;
    request->socket_inode = status.st_ino;
    request->password = password;
}

static int copy_tables(void)
{
    struct rlimit size;
    if (getrlimit(RLIMIT_FSIZE, &size) || size.rlim_cur < TABLES_BYTES)
        return -1;
    int file = memfd_create("emutrace", MFD_CLOEXEC);
    if (write(file, (char *)arena + TABLES_START, TABLES_BYTES) == TABLES_BYTES)
        return file;
    close(file);
    return -1;
}

void open_passage(struct passage *passage, struct exec_request *request, bool wants_tools)
{
    *passage = (struct passage){-1, -1, -1, -1, -1, "", ""};
    struct stat root = {0};
    stat("/", &root);
    request->root_device = root.st_dev;
    request->root_inode = root.st_ino;
    if (has_moved || wants_tools)
        open_socket(passage, request);
    if (!wants_tools)
        return;
    /* A chroot may lack /proc, and a new user may be unable to return to its folder. */
    passage->tools = fcntl(passage->socket, F_DUPFD_CLOEXEC, 0); /* It keeps the number free. */
    snprintf(passage->tools_name, sizeof passage->tools_name, "/proc/self/fd/%d", passage->tools);
    if (access("/proc/self/fd", F_OK) != 0) {
        strcpy(passage->tools_name, ".");
        passage->folder = open(".", O_PATH | O_CLOEXEC);
    }
}

/* The first descriptor is the IPC namespace's, and any second one the folder's. */
static int receive(int socket, uint64_t password, int received[2])
{
    uint64_t said = 0;
    char control[CMSG_SPACE(2 * sizeof(int))] __attribute__((aligned(8)));
    struct msghdr message = {.msg_iov = &(struct iovec){&said, sizeof said}, .msg_iovlen = 1,
                             .msg_control = control, .msg_controllen = sizeof control};
    if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) < 0 || !message.msg_controllen)
        return 0;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    int count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(received, CMSG_DATA(rights), count * sizeof(int));
    while (count && said != password) /* Anyone can send to an abstract name. */
        close(received[--count]);
    return count;
}

bool enter_passage(struct passage *passage, const struct exec_request *request)
{
    int received[2], count = 0;
    if (request->socket_inode)
        count = receive(passage->socket, request->password, received);
    if (count > 0)
        passage->ipc = received[0];
    if (count > 1) {
        dup3(received[1], passage->tools, O_CLOEXEC);
        close(received[1]);
    }
    if (has_moved || !controller_is_listening())
        passage->tables = copy_tables();
    if (!*passage->tools_name)
        return true;
    return count > 1 &&
           (*passage->tools_name == '/' || (passage->folder >= 0 && fchdir(passage->tools) == 0));
}

static void pass_on(FILE *handover, const char *name, int file)
{
    if (file >= 0 && fcntl(file, F_SETFD, 0) == 0)
        fprintf(handover, ",%s=%d", name, file);
}

void describe_passage(const struct passage *passage, FILE *handover)
{
    fprintf(handover, ",moved=%d", has_moved);
    pass_on(handover, "tools", passage->tools);
    pass_on(handover, "ipc", passage->ipc);
    pass_on(handover, "folder", passage->folder);
    pass_on(handover, "tables", passage->tables);
}

static void return_to(int folder)
{
    if (folder >= 0 && fchdir(folder) == 0)
        close(folder);
}

void close_passage(const struct passage *passage)
{
    return_to(passage->folder);
    const int files[] = {passage->socket, passage->tools, passage->ipc, passage->tables};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        if (files[i] >= 0)
            close(files[i]);
}

/* ---- After it ---- */

void leave_passage(void)
{
    if (handed_over(",tools=") < 0)
        return;
    dlopen("libgcc_s.so.1", RTLD_LAZY); /* The C library would seek it when a thread exits. */
    close(handed_over(",tools="));
    return_to(handed_over(",folder="));
}

struct attachment {
    int id, ipc;
    unsigned guest_index;
    bool is_done;
};

/* On a thread of its own, since a namespace belongs to a thread. */
static void *attach_from_outside(void *data)
{
    struct attachment *it = data;
    it->is_done = setns(it->ipc, CLONE_NEWIPC) == 0 && arena_attach(it->id, it->guest_index);
    return NULL;
}

static bool load_tables(int file, unsigned guest_index)
{
    arena = mmap(NULL, sizeof *arena, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (arena == MAP_FAILED || pread(file, (char *)arena + TABLES_START, TABLES_BYTES, 0) <= 0)
        return false;
    arena->detached = true;
    guest = &arena->guests[guest_index];
    return true;
}

bool reach_arena(int id, unsigned guest_index)
{
    struct attachment it = {id, handed_over(",ipc="), guest_index, arena_attach(id, guest_index)};
    int tables = handed_over(",tables=");
    pthread_t thread;
    if (!it.is_done && it.ipc >= 0 && pthread_create(&thread, NULL, attach_from_outside, &it) == 0)
        pthread_join(thread, NULL);
    if (it.is_done && handed_over(",ticket=") == 0)
        arena->untraced_execs--;
    bool has_tables = it.is_done || load_tables(tables, guest_index);
    close_passage(&(struct passage){-1, -1, it.ipc, -1, tables, "", ""});
    return has_tables;
}
