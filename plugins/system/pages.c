/* Lets the controller find out whose code a page holds.
 *
 * It knows user code by its bytes, so no address space has to be followed. For kernel code outside
 * the kernel's image, such as a module's, it must look at the guest's memory, so the guest waits.
 */
#include "system.h"

enum { REMEMBERED_PAGES = 1 << 14, QUESTION_BYTES = 256 };

struct PACKED note_with_bytes {
    struct page_note page;
    uint8_t bytes[PAGE];
};

/* Whether the page is another than when the controller last heard of this address. */
static bool has_changed(uint64_t address, const uint64_t *words)
{
    static uint64_t hashes[REMEMBERED_PAGES];
    uint64_t lanes[4] = {address, 0, 0, 0}, hash = 0;
    for (size_t i = 0; i < PAGE / 8; i++) {
        uint64_t mixed = (lanes[i % 4] ^ words[i]) * 0x9e3779b97f4a7c15ull;
        lanes[i % 4] = mixed ^ mixed >> 29;
    }
    for (size_t i = 0; i < 4; i++)
        hash = hash * 31 + lanes[i];
    uint64_t *known = &hashes[address / PAGE % REMEMBERED_PAGES], before = *known;
    return before != (*known = hash);
}

static void serve_until_answered(struct question *question)
{
    for (uint32_t state; (state = question->state) != QUESTION_ANSWERED;) {
        if (state == QUESTION_READ) {
            size_t size = smaller(question->size, ANSWER_BYTES);
            question->size = guest_read(question->address, question->bytes, size);
            question->state = QUESTION_OPEN;
            futex_wake(&question->state);
        } else if (controller_is_listening()) {
            futex_wait(&question->state, state, PATIENCE_MS);
        } else {
            return;
        }
    }
}

static void ask_about(struct qemu_block *block, uint64_t address)
{
    struct note_with_bytes note;
    note.page = (struct page_note){{.process_image = process_image}, address};
    size_t size = 0;
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block) && size < QUESTION_BYTES; i++)
        size += copy_instruction(qemu_plugin_tb_get_insn(block, i), note.bytes + size);
    arena->system.question.state = QUESTION_OPEN;
    write_note(REC_QUESTION, size, &note.page.note, sizeof note.page + size);
    ring_doorbell();
    serve_until_answered(&arena->system.question);
}

void note_page_of(struct qemu_block *block)
{
    uint64_t address = block_address(block), page = address - address % PAGE;
    if (kernel->state == KERNEL_AWAITED && is_kernel_address(address))
        return ask_about(block, address);
    if (!is_tracing || (address >= kernel->text_start && address < kernel->text_end) ||
        (is_kernel_address(address) && kernel->state != KERNEL_FOUND))
        return;
    const uint8_t *code = page_of_instruction(qemu_plugin_tb_get_insn(block, 0));
    if (!code || !has_changed(page, (const uint64_t *)code))
        return;
    if (is_kernel_address(address))
        return ask_about(block, address);
    struct note_with_bytes note;
    note.page = (struct page_note){{.process_image = process_image}, page};
    memcpy(note.bytes, code, PAGE);
    write_note(REC_PAGE, 0, &note.page.note, sizeof note);
}
