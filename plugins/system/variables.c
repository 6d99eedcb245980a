/* Gives the program its variables. init only ever has stars in place of their values, so nothing
 * that it does can show one, or take a time that depends on one. */
#include "system.h"

static char *variables, *found; /* NAME=VALUE, each with its NUL; and room for one of the guest's */
static uint32_t size;

off_t read_variables(int feed)
{
    if (pread(feed, &size, sizeof size, 0) != sizeof size || !(variables = malloc(size + 1)) ||
        !(found = malloc(size + 1)) || pread(feed, variables, size, sizeof size) != size)
        give_up("cannot read the guest's variables");
    return sizeof size + size;
}

static bool fill_variable(uint64_t address)
{
    ssize_t length = guest_string(address, found, size);
    for (char *each = variables; each < variables + size; each += strlen(each) + 1) {
        ssize_t value = strcspn(each, "=") + 1;
        if (length != (ssize_t)strlen(each) || length <= value || memcmp(found, each, value) != 0)
            continue;
        found[length] = 0;
        if (!found[value + strspn(found + value, "*")])
            return guest_write(address, each, length);
    }
    return false;
}

bool fill_variables(uint64_t environment)
{
    bool is_done = !size;
    for (uint64_t i = 0, string; size && (string = guest_word(environment, i)); i++)
        is_done |= fill_variable(string);
    return is_done;
}
