/* The oracle for plugins/qemu/: a plugin that logs what QEMU's own API says, on QEMU 10.2 or later.
 *
 * Its options are the log's path, and registers' names with + between them. For each instruction
 * it writes `run PC REGISTER... BYTES`, with what the last register points to in user mode. For
 * each trap it writes `trap KIND FROM`. */
#include <stdio.h>
#include <string.h>

#include "qemu/api.h"

enum { READS_REGISTERS = 1, INTERRUPTS_AND_EXCEPTIONS = 3, MOST_REGISTERS = 16, BYTES = 8 };

struct array { /* GLib's */
    char *items;
    unsigned count;
};

struct description {
    void *handle;
    const char *name;
};

struct array *g_byte_array_new(void), *qemu_plugin_get_registers(void);
unsigned g_array_get_element_size(struct array *);
void qemu_plugin_read_register(void *handle, struct array *);
bool qemu_plugin_read_memory_vaddr(uint64_t address, struct array *, size_t size);
void qemu_plugin_register_vcpu_discon_cb(uint64_t id, int kinds, versioned_callback *, void *data);

EXPORTED int qemu_plugin_version = API;

static FILE *log_file;
static char *names;
static bool is_system;
static void *handles[MOST_REGISTERS];
static size_t handle_count;
static struct array *buffer;

static void find_handles(void)
{
    struct array *all = qemu_plugin_get_registers();
    for (char *name; (name = strsep(&names, "+")); handle_count++) {
        for (size_t i = 0; i < all->count; i++) {
            struct description *it = (void *)(all->items + i * g_array_get_element_size(all));
            if (strcmp(it->name, name) == 0)
                handles[handle_count] = it->handle;
        }
    }
    buffer = g_byte_array_new();
}

static void on_instruction(unsigned vcpu, void *pc)
{
    static void *last;
    if (pc == last) /* QEMU begins some instructions twice. */
        return;
    last = pc;
    if (!buffer)
        find_handles();
    fprintf(log_file, "run %lx", (uint64_t)pc);
    uint64_t value = 0;
    for (size_t i = 0; i < handle_count; i++) {
        buffer->count = 0;
        qemu_plugin_read_register(handles[i], buffer);
        fprintf(log_file, " %lx", value = *(uint64_t *)buffer->items);
    }
    bool has_bytes = !is_system && qemu_plugin_read_memory_vaddr(value, buffer, BYTES);
    fprintf(log_file, " %lx\n", has_bytes ? *(uint64_t *)buffer->items : 0);
}

#if API < 7
#define ID uint64_t id,
#else
#define ID
#endif

static void on_translation(ID struct qemu_block *block)
{
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct qemu_instruction *it = qemu_plugin_tb_get_insn(block, i);
        qemu_plugin_register_vcpu_insn_exec_cb(it, on_instruction, READS_REGISTERS,
                                               (void *)qemu_plugin_insn_vaddr(it));
    }
}

static void on_trap(ID unsigned vcpu, int kind, uint64_t from)
{
    fprintf(log_file, "trap %x %lx\n", kind, from);
}

static void on_end(void)
{
    fflush(log_file);
}

EXPORTED int qemu_plugin_install(uint64_t id, struct qemu_info *info, int count, char **options)
{
    log_file = fopen(strchr(options[0], '=') + 1, "w");
    names = strdup(strchr(options[1], '=') + 1);
    is_system = info->is_system;
    qemu_plugin_register_vcpu_tb_trans_cb(id, (versioned_callback *)on_translation, NULL);
    qemu_plugin_register_vcpu_discon_cb(id, INTERRUPTS_AND_EXCEPTIONS,
                                        (versioned_callback *)on_trap, NULL);
    qemu_plugin_register_atexit_cb(id, on_end, NULL);
    return !log_file;
}
