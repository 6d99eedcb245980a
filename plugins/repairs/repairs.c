#include "repairs.h"

#include "interception.h"

/* QEMU has no cache to flush, but 7.2 forgets to say that it succeeded. */
static void succeed(struct call *call)
{
    call->result = 0;
}

void install_repairs(void)
{
    intercept("cacheflush", NULL, succeed);
    repair_page_table();
    repair_leak_check();
    repair_groups();
}
