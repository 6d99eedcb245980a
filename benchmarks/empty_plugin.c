/* The floor for any tracer: a callback that does nothing, per block and, if asked, per access. */
#include <dlfcn.h>

#include "base.h"
#include "qemu/api.h"

EXPORTED int qemu_plugin_version;
static bool watches_accesses;

__attribute__((constructor)) static void declare_version(void)
{
    qemu_plugin_version = dlsym(RTLD_DEFAULT, "qemu_plugin_num_vcpus") ? 2 : 1;
}

static void on_block(UNUSED unsigned vcpu, UNUSED void *data)
{
}

static void on_access(UNUSED unsigned vcpu, UNUSED uint32_t access, UNUSED uint64_t address,
                      UNUSED void *data)
{
}

static void on_translation(UNUSED uint64_t id, struct qemu_block *block)
{
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, CALLBACK_PLAIN, NULL);
    for (size_t i = 0; watches_accesses && i < qemu_plugin_tb_n_insns(block); i++)
        qemu_plugin_register_vcpu_mem_cb(qemu_plugin_tb_get_insn(block, i), on_access,
                                         CALLBACK_PLAIN, WATCH_LOADS_AND_STORES, NULL);
}

EXPORTED int qemu_plugin_install(uint64_t id, UNUSED void *info, int options)
{
    watches_accesses = options > 0;
    qemu_plugin_register_vcpu_tb_trans_cb(id, (versioned_callback *)on_translation, NULL);
    return 0;
}
