/* QEMU 7.2 gives all threads of an i386 program one descriptor table. A thread that loads GS, as
 * every sigreturn does, then gets the thread-local storage of whichever thread set its own last. */
#include "repairs.h"

enum { TABLE_BYTES = 128 };

static THREAD_LOCAL struct segment kept[2]; /* FS and GS */

static void keep_segments(UNUSED struct call *call)
{
    memcpy(kept, &i386_segments()[FS], sizeof kept);
}

static void restore_segments(UNUSED struct call *call)
{
    for (int each = FS; each <= GS; each++)
        if (i386_segments()[each].selector == kept[each - FS].selector)
            i386_segments()[each] = kept[each - FS];
}

/* Go's threads fill in an entry themselves, and load it a few instructions later. The table has a
 * page to itself, so each such thread takes the next of the copies that fit there. */
static void take_next_table(UNUSED struct call *call)
{
    static _Atomic uint32_t taken;
    uint32_t *table = &i386_segments()[GDT].base;
    uint32_t copy = *table / PAGE * PAGE + ++taken * TABLE_BYTES % PAGE;
    char entries[TABLE_BYTES];
    if (guest_write(copy, entries, guest_read(*table, entries, sizeof entries)))
        *table = copy;
}

bool repair_i386_threads(void)
{
    if (!find_i386_segments())
        return false;
    intercept("sigreturn rt_sigreturn", keep_segments, restore_segments);
    intercept("set_thread_area", take_next_table, NULL);
    return true;
}
