/* A user namespace made without privileges has one group, and shows the host's others as "nogroup".
 * In an image, the program is told of the supplementary groups that Docker would give it. */
#include "repairs.h"

static uint32_t *groups;
static int group_count;

static void get_groups(struct call *call)
{
    int room = call->arguments[0];
    if (!groups)
        return;
    skip_call(call, room && room < group_count ? -EINVAL : group_count);
    for (int i = 0; room >= group_count && i < group_count; i++)
        if (!guest_put(call->arguments[1] + i * sizeof *groups, groups[i], sizeof *groups))
            call->result = -EFAULT;
}

static void after_set_groups(struct call *call)
{
    if (call->result == 0)
        groups = NULL;
}

void repair_groups(void)
{
    const char *given = plugin_option("groups="); /* +4+27 */
    if (!given)
        return;
    groups = calloc(strlen(given) + 1, sizeof *groups);
    for (const char *at = given; (at = strchr(at, '+')); at++)
        groups[group_count++] = number_after("+", at, 0);
    /* Where there are both, the plain calls take 16-bit ids, and C libraries don't use them. */
    bool has_both = syscall_number("getgroups32") >= 0;
    intercept(has_both ? "getgroups32" : "getgroups", get_groups, NULL);
    intercept(has_both ? "setgroups32" : "setgroups", NULL, after_set_groups);
}
