/* The value of an access that a machine's vCPU has just made.
 *
 * QEMU tells it since 9.2. Older builds that support modules export the look-up in their TLB, which
 * answers for RAM only: reading a device again would disturb it. */
#include <dlfcn.h>
#include <string.h>

#include "common/accesses.h"
#include "common/translation.h"
#include "system/system.h"

enum { FOR_LOADING = 0, MMU_INDEX_MASK = 15 };

struct qemu_value {
    int type;
    uint64_t halves[2];
};

static struct qemu_value (*plugin_value)(uint32_t access);
static const void *(*host_address)(void *registers, uint64_t address, int purpose, int mmu_index);
static void (*disable_helpers)(void *cpu);

void end_helper_accesses(const struct vcpu *vcpu)
{
    void *cpu =
        record_accesses && disable_helpers && cpu_by_index ? cpu_by_index(vcpu - vcpus) : NULL;
    if (cpu)
        disable_helpers(cpu);
}

void open_machine_values(void)
{
    disable_helpers = dlsym(RTLD_DEFAULT, "qemu_plugin_disable_mem_helpers");
    plugin_value = dlsym(RTLD_DEFAULT, "qemu_plugin_mem_get_value");
    host_address = dlsym(RTLD_DEFAULT, "tlb_vaddr_to_host");
}

static bool read_ram(uint32_t access, uint64_t address, void *bytes, size_t size)
{
    const void *found = host_address(self.registers, address, FOR_LOADING, access & MMU_INDEX_MASK);
    return found && memcpy(bytes, found, size);
}

bool machine_value(uint32_t access, uint64_t address, size_t size, uint64_t value[2])
{
    if (plugin_value)
        return memcpy(value, plugin_value(access).halves, 2 * sizeof *value);
    if (!host_address || !self.registers)
        return false;
    size_t in_page = PAGE - address % PAGE;
    if (in_page >= 2 * sizeof *value) /* A fixed size is quicker to copy. */
        return read_ram(access, address, value, 2 * sizeof *value);
    return read_ram(access, address, value, size < in_page ? size : in_page) &&
           (size <= in_page ||
            read_ram(access, address + in_page, (char *)value + in_page, size - in_page));
}

unsigned machine_secret_bytes(uint64_t address, size_t size, uint64_t value, bool is_store)
{
    const struct kernel_task *task = here.vcpu->task;
    return secret_bytes(task->given_to_exec ? task->given_to_exec : task->environment, address,
                        size, value, is_store, !here.vcpu->in_user);
}
