/* Reads and writes virtual memory as the running vCPU sees it, without faults.
 *
 * The plugin interface can read since QEMU 9.2 and write since 10.1. Older builds that support
 * modules, as distributions' do, export the function that their gdb stub uses. */
#include <dlfcn.h>
#include <string.h>

#include "common/translation.h"
#include "guest_memory.h"
#include "system/system.h"

struct byte_array { /* GLib's */
    uint8_t *bytes;
    unsigned size;
};

static struct byte_array *(*new_array)(void);
static bool (*plugin_read)(uint64_t address, struct byte_array *, size_t size);
static bool (*plugin_write)(uint64_t address, struct byte_array *);
void *(*cpu_by_index)(int index);
static int (*debug_access)(const void *cpu, uint64_t address, void *, size_t, bool is_write);

static bool as_debugger(uint64_t address, void *bytes, size_t size, bool is_write)
{
    return debug_access && here.vcpu->object &&
           debug_access(here.vcpu->object, address, bytes, size, is_write) == 0;
}

static bool read_within_page(uint64_t address, void *buffer, size_t size)
{
    static __thread struct byte_array *array __attribute__((tls_model("initial-exec")));
    if (!plugin_read)
        return here.vcpu && as_debugger(address, buffer, size, false);
    if (!array)
        array = new_array();
    return plugin_read(address, array, size) && memcpy(buffer, array->bytes, size);
}

static size_t read_pages(uint64_t address, void *buffer, size_t size)
{
    size_t done = 0;
    while (address && done < size) {
        size_t step = PAGE - (address + done) % PAGE;
        step = step < size - done ? step : size - done;
        if (!read_within_page(address + done, (char *)buffer + done, step))
            break;
        done += step;
    }
    return done;
}

bool write_virtual(uint64_t address, void *bytes, size_t size)
{
    return plugin_write ? plugin_write(address, &(struct byte_array){bytes, size})
                        : as_debugger(address, bytes, size, true);
}

bool open_guest_memory(void)
{
    new_array = dlsym(RTLD_DEFAULT, "g_byte_array_new");
    plugin_read = new_array ? dlsym(RTLD_DEFAULT, "qemu_plugin_read_memory_vaddr") : NULL;
    plugin_write = dlsym(RTLD_DEFAULT, "qemu_plugin_write_memory_vaddr");
    cpu_by_index = dlsym(RTLD_DEFAULT, "qemu_get_cpu");
    debug_access = dlsym(RTLD_DEFAULT, "cpu_memory_rw_debug");
    read_virtual = read_pages;
    return plugin_read || (debug_access && cpu_by_index);
}
