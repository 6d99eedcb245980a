/* Arm SVE's contiguous loads and stores, which glibc's memcpy uses. QEMU 7.2 reports none, so they
 * are worked out afterwards from their registers. */
#include "replay.h"

#define UNTAGGED 0x00ffffffffffffffull

enum { STACK_REGISTER = 31, PREDICATE_BYTES = 32, PREDICATES = 18, QUADWORD = 16 };
enum { LENGTH_SEARCH_WORDS = 64 };

static uint8_t *file_before;
static size_t predicates, length_word; /* in the register file, in bytes */

/* ---- Finding the registers: the stub first sets all of the first predicate ---- */

void probe_predicates(void)
{
    uint64_t pc = place_in(self.registers).pc - sizeof guest->memory.predicate_probe;
    if (!guest->memory.predicate_probe || file_before)
        return;
    memcpy(host_address(pc), &guest->memory.predicate_probe, sizeof guest->memory.predicate_probe);
    set_guest_pc(pc);
    file_before = memcpy(malloc(register_file_bytes), self.registers, register_file_bytes);
}

/* The control register that follows them has the vectors' length, in quadwords less one. */
void find_predicates(UNUSED unsigned vcpu, UNUSED void *nothing)
{
    const uint8_t *file = self.registers;
    size_t first = 0, bytes = 0, room = PREDICATES * PREDICATE_BYTES + 8 * LENGTH_SEARCH_WORDS;
    if (!file_before || predicates)
        return;
    while (first + room < register_file_bytes && (file[first] != 0xff || file_before[first]))
        first += QUADWORD;
    while (bytes < PREDICATE_BYTES && file[first + bytes] == 0xff)
        bytes++;
    predicates = first;
    for (size_t at = first + PREDICATES * PREDICATE_BYTES; at < first + room && bytes > 2; at += 8)
        if (!length_word && *(const uint64_t *)(file + at) == 8 * bytes / QUADWORD - 1)
            length_word = at;
}

/* ---- An instruction ---- */

struct predicated {
    bool is_store, has_index;
    unsigned element_log2, stored_log2; /* the sizes in a register and in memory */
};

static bool decode(uint32_t word, struct predicated *it)
{
    static const uint8_t STORED[] = {0, 0, 0, 0, 2, 1, 1, 1, 1, 1, 2, 2, 0, 0, 0, 3};
    static const uint8_t ELEMENT[] = {0, 1, 2, 3, 3, 1, 2, 3, 3, 2, 2, 3, 3, 2, 1, 3};
    unsigned type = word >> 21 & 15;
    it->has_index = (word & 0xbe00e000) == 0xa4004000;
    it->is_store = word >> 30 & 1;
    it->stored_log2 = it->is_store ? type >> 2 : STORED[type];
    it->element_log2 = it->is_store ? type & 3 : ELEMENT[type];
    bool has_offset = (word & 0xfe10e000) == (it->is_store ? 0xe400e000 : 0xa400a000);
    return (it->has_index || has_offset) && it->element_log2 >= it->stored_log2;
}

bool is_predicated(uint32_t word)
{
    return length_word && decode(word, &(struct predicated){0});
}

void write_predicated(size_t index, uint32_t word)
{
    struct predicated it;
    decode(word, &it);
    const uint8_t *file = self.registers;
    const uint8_t *active = file + predicates + (word >> 10 & 7) * PREDICATE_BYTES;
    size_t count = (file[length_word] % 16 + 1) * QUADWORD >> it.element_log2;
    uint64_t skipped = it.has_index ? guest_register((ptrdiff_t)(word >> 16 & 31) - STACK_REGISTER)
                                    : ((int32_t)(word << 12) >> 28) * count;
    uint64_t base = guest_register((ptrdiff_t)(word >> 5 & 31) - STACK_REGISTER);
    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count; end++)
            if (!(active[(end << it.element_log2) / 8] >> (end << it.element_log2) % 8 & 1))
                break;
        uint64_t address = (base + ((skipped + first) << it.stored_log2)) & UNTAGGED;
        if (end > first)
            write_unseen(index, it.is_store, address, host_address(address),
                         (end - first) << it.stored_log2);
    }
}
