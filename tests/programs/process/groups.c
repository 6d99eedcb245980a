/* Prints its supplementary groups. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    gid_t groups[8];
    int count = getgroups(0, NULL);
    if (getgroups(8, groups) != count || (count > 1 && (getgroups(1, groups) != -1 || errno != EINVAL)))
        return 1;
    for (int i = 0; i < count; i++)
        printf("%u\n", groups[i]);
    return 0;
}
