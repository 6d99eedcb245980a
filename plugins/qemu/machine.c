/* A machine's vCPUs, and virtual memory as the running one sees it.
 *
 * The plugin API can read memory and tell an access's value since QEMU 9.2, and write since 10.1.
 * Older builds that support modules, as distributions' do, export what we need instead: the
 * function that their gdb stub uses, and the look-up in their TLB. */
#include "private.h"

enum { FOR_LOADING = 0, MMU_INDEX_MASK = 15 };

struct byte_array { /* GLib's */
    const uint8_t *bytes;
    unsigned size;
};

struct qemu_value {
    int type;
    uint64_t halves[2];
};

static struct byte_array *(*new_array)(void);
static bool (*plugin_read)(uint64_t address, struct byte_array *, size_t size);
static bool (*plugin_write)(uint64_t address, struct byte_array *);
static struct qemu_value (*plugin_value)(uint32_t access);
static void *(*cpu_by_index)(int index);
static int (*debug_access)(void *cpu, uint64_t address, const void *, size_t, bool is_write);
static const void *(*look_up)(void *registers, uint64_t address, int purpose, int mmu_index);
static void (*disable_helpers)(void *cpu);

bool open_machine(void)
{
    new_array = QEMU_SYMBOL("g_byte_array_new");
    plugin_read = new_array ? QEMU_SYMBOL("qemu_plugin_read_memory_vaddr") : NULL;
    plugin_write = QEMU_SYMBOL("qemu_plugin_write_memory_vaddr");
    plugin_value = QEMU_SYMBOL("qemu_plugin_mem_get_value");
    cpu_by_index = QEMU_SYMBOL("qemu_get_cpu");
    debug_access = QEMU_SYMBOL("cpu_memory_rw_debug");
    look_up = QEMU_SYMBOL("tlb_vaddr_to_host");
    disable_helpers = QEMU_SYMBOL("qemu_plugin_disable_mem_helpers");
    return plugin_read || (debug_access && cpu_by_index);
}

/* A vCPU's object ends in its register file. The index that QEMU passes may be that of the vCPU for
 * which the block was translated, when several take turns on one thread (QEMU 11.1). */
void *find_cpu(const void *registers, unsigned *index)
{
    void *found = NULL, *each;
    for (unsigned i = 0; cpu_by_index && (each = cpu_by_index(i)); i++)
        if (each < registers && each > found)
            found = each, *index = i;
    return found;
}

/* ---- Memory ---- */

static bool as_debugger(uint64_t address, const void *bytes, size_t size, bool is_write)
{
    return debug_access && self.cpu && debug_access(self.cpu, address, bytes, size, is_write) == 0;
}

static bool read_within_page(uint64_t address, void *buffer, size_t size)
{
    static THREAD_LOCAL struct byte_array *array;
    if (!plugin_read)
        return as_debugger(address, buffer, size, false);
    if (!array)
        array = new_array();
    return plugin_read(address, array, size) && memcpy(buffer, array->bytes, size);
}

size_t machine_read(uint64_t address, void *buffer, size_t size)
{
    size_t done = 0;
    for (size_t step; done < size; done += step) {
        step = smaller(size - done, PAGE - (address + done) % PAGE);
        if (!read_within_page(address + done, (char *)buffer + done, step))
            break;
    }
    return done;
}

bool machine_write(uint64_t address, const void *bytes, size_t size)
{
    return plugin_write ? plugin_write(address, &(struct byte_array){bytes, size})
                        : as_debugger(address, bytes, size, true);
}

/* ---- Accesses ---- */

/* The look-up answers for RAM only: reading a device again would disturb it. */
static bool read_ram(uint32_t access, uint64_t address, void *bytes, size_t size)
{
    const void *found = look_up(self.registers, address, FOR_LOADING, access & MMU_INDEX_MASK);
    return found && memcpy(bytes, found, size);
}

bool value_of_access(uint32_t access, uint64_t address, size_t size, uint64_t value[2])
{
    if (plugin_value)
        return memcpy(value, plugin_value(access).halves, 2 * sizeof *value);
    if (!look_up || !self.registers)
        return false;
    size_t in_page = PAGE - address % PAGE;
    if (in_page >= 2 * sizeof *value) /* A fixed size is quicker to copy. */
        return read_ram(access, address, value, 2 * sizeof *value);
    return read_ram(access, address, value, smaller(size, in_page)) &&
           (size <= in_page ||
            read_ram(access, address + in_page, (char *)value + in_page, size - in_page));
}

void disarm_accesses(void *cpu)
{
    if (disable_helpers && cpu)
        disable_helpers(cpu);
}

icount_reader *find_icount_reader(void)
{
    return QEMU_SYMBOL("icount_get_raw");
}
