/* The oracle for instruction counts: a QEMU plugin with one callback per instruction. It shares
 * nothing with ours but the declarations. The count lives in a file, so it survives any death. */
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "qemu/api.h"

#define UNUSED __attribute__((unused))

EXPORTED int qemu_plugin_version;
static _Atomic uint64_t *count;

__attribute__((constructor)) static void declare_version(void)
{
    qemu_plugin_version = dlsym(RTLD_DEFAULT, "qemu_plugin_num_vcpus") ? 2 : 1;
    if (dlsym(RTLD_DEFAULT, "qemu_plugin_set_pc")) /* 11.1; no test uses 11.0 */
        qemu_plugin_version = API_WITHOUT_IDS;
}

static void on_instruction(UNUSED unsigned vcpu, UNUSED void *data)
{
    ++*count;
}

static void on_translation(void *first, void *second)
{
    struct qemu_block *block = qemu_plugin_version >= API_WITHOUT_IDS ? first : second;
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++)
        qemu_plugin_register_vcpu_insn_exec_cb(qemu_plugin_tb_get_insn(block, i), on_instruction,
                                               CALLBACK_PLAIN, NULL);
}

EXPORTED int qemu_plugin_install(uint64_t id, UNUSED void *info, UNUSED int argc, char **argv)
{
    int file = open(strchr(argv[0], '=') + 1, O_RDWR);
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    qemu_plugin_register_vcpu_tb_trans_cb(id, (versioned_callback *)on_translation, NULL);
    return count == MAP_FAILED;
}
