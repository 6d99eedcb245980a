/* A block of a few bytes does not show whose code it is. So for one that is not in a plain page,
 * the controller also gets what lies around it. Both tables may forget, which only costs time. */
#include "code_origins.h"

enum { PLAIN_PAGES = 1 << 16, SENT_PAGES = 256 };

static _Atomic uint32_t plain[PLAIN_PAGES]; /* by the low bits of a page's number, the rest */

static struct PACKED page_contents {
    struct page_note page;
    uint8_t bytes[PAGE_MARGIN + PAGE + PAGE_MARGIN];
} sent[SENT_PAGES];

static uint32_t tag_of(uint64_t page)
{
    return page / PLAIN_PAGES + 1;
}

void add_plawhole_pages(uint64_t start, uint64_t size)
{
    for (uint64_t page = start / PAGE; page * PAGE < start + size; page++)
        PUBLISH(plain[page % PLAIN_PAGES], tag_of(page));
}

bool drop_plawhole_pages(uint64_t start, uint64_t size)
{
    uint64_t first = start / PAGE, count = (start + size + PAGE - 1) / PAGE - first;
    bool had_any = false;
    for (uint64_t page = first; page < first + smaller(count, PLAIN_PAGES); page++) {
        uint64_t tag = LOAD(plain[page % PLAIN_PAGES]);
        if (tag && (tag - 1) * PLAIN_PAGES + page % PLAIN_PAGES - first < count) {
            PUBLISH(plain[page % PLAIN_PAGES], 0);
            had_any = true;
        }
    }
    return had_any;
}

/* QEMU translates one block at a time. */
void before_translating(uint64_t address)
{
    uint64_t page = address / PAGE;
    if (LOAD(plain[page % PLAIN_PAGES]) == tag_of(page))
        return;
    struct page_contents now = {.page = {{.process_image = process_image}, page * PAGE}};
    guest_read(page * PAGE - PAGE_MARGIN, now.bytes, PAGE_MARGIN);
    guest_read(page * PAGE, now.bytes + PAGE_MARGIN, PAGE);
    guest_read((page + 1) * PAGE, now.bytes + PAGE_MARGIN + PAGE, PAGE_MARGIN);
    struct page_contents *last = &sent[page % SENT_PAGES];
    if (last->page.address != now.page.address ||
        memcmp(last->bytes, now.bytes, sizeof now.bytes)) {
        *last = now;
        write_note(REC_PAGE, 0, &now.page.note, sizeof now);
    }
    note_jit_time(address);
}
