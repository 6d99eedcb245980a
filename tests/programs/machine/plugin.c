/* A QEMU plugin that only says that it was loaded. */
#include <stdio.h>

int qemu_plugin_version = API;

int qemu_plugin_install(void)
{
    puts("the other plugin");
    return fflush(stdout);
}
