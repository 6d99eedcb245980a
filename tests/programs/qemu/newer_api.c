/* A QEMU plugin that installs another, and tells it of a plugin API from the future. */
#include <dlfcn.h>
#include <string.h>

#include "qemu/api.h"

EXPORTED int qemu_plugin_version = 1;

EXPORTED int qemu_plugin_install(uint64_t id, struct qemu_info *info, int count, char **options)
{
    void *other = dlopen(PLUGIN, RTLD_NOW);
    __typeof__(qemu_plugin_install) *install = dlsym(other, "qemu_plugin_install");
    info->api = 8;
    return install(id, info, count, options);
}
