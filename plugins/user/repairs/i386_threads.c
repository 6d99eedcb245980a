/* QEMU 7.2 gives all threads of an i386 program one descriptor table. A thread that loads GS, as
 * every sigreturn does, then gets the thread-local storage of whichever thread set its own last. */
#include <string.h>

#include "qemu/guest_memory.h"
#include "qemu/interception.h"
#include "qemu/registers.h"
#include "repairs.h"
#include "stream.h"

struct segment {
    uint32_t selector, base, limit, flags;
};

enum { ES, CS, SS, DS, FS, GS, LDT, TR, GDT };
enum { USER_CODE = 0x23, USER_DATA = 0x2b, SEARCH_BYTES = 256, TABLE_BYTES = 128 };

static size_t offset;
static __thread struct segment kept[2]; /* FS and GS */

static struct segment *segments(void)
{
    return (struct segment *)((char *)self.registers + offset);
}

static void keep_segments(UNUSED struct call *call)
{
    memcpy(kept, &segments()[FS], sizeof kept);
}

static void restore_segments(UNUSED struct call *call)
{
    for (int each = FS; each <= GS; each++)
        if (segments()[each].selector == kept[each - FS].selector)
            segments()[each] = kept[each - FS];
}

/* Go's threads fill in an entry themselves, and load it a few instructions later. The table has a
 * page to itself, so each such thread takes the next of the copies that fit there. */
static void take_next_table(UNUSED struct call *call)
{
    static _Atomic uint32_t taken;
    uint32_t *table = &segments()[GDT].base;
    uint32_t copy = *table / PAGE * PAGE + ++taken * TABLE_BYTES % PAGE;
    char entries[TABLE_BYTES];
    if (guest_write(copy, entries, guest_read(*table, entries, sizeof entries)))
        *table = copy;
}

void repair_i386_threads(void)
{
    for (offset = pc_offset; offset < SEARCH_BYTES; offset += 4) {
        const struct segment *found = segments();
        if (found[CS].selector == USER_CODE && found[SS].selector == USER_DATA &&
            found[DS].selector == USER_DATA && found[GDT].base % PAGE == 0) {
            intercept("sigreturn", keep_segments, restore_segments);
            intercept("rt_sigreturn", keep_segments, restore_segments);
            intercept("set_thread_area", take_next_table, NULL);
            return;
        }
    }
}
