/* Records memory accesses. */
#include "stream.h"
#include "translation.h"

static void refill_and_access(uint32_t header, uint64_t address);

static inline void write_access(uint32_t header, uint64_t address)
{
    struct ring *ring = &self.slot->events;
    uint32_t *at = LOAD(ring->cursor);
    if (__builtin_expect(at >= ring->room, 0))
        return refill_and_access(header, address);
    prefetch_for_writing(at + 256); /* Accesses fill the ring faster than the hardware guesses. */
    at[0] = header;
    ((struct access *)(at + 1))->address = address;
    PUBLISH(ring->cursor, at + ACCESS_WORDS);
}

/* Asking QEMU what an access is takes two calls, and a guest has only a few kinds. */
static _Atomic uint64_t known_accesses[256] = {1}; /* so that an access of 0 misses too */

static inline _Atomic uint64_t *known_access(uint32_t access)
{
    return &known_accesses[access * 0x9e3779b1u >> 24];
}

static RARE void learn_access(uint32_t access, uint64_t address, void *instruction)
{
    unsigned size_log2 = qemu_plugin_mem_size_shift(access);
    unsigned detail = ACCESS_DETAIL(0, size_log2, qemu_plugin_mem_is_store(access));
    uint32_t header = HEADER(REC_ACCESS, detail, ACCESS_WORDS - 1);
    *known_access(access) = (uint64_t)header << 32 | access;
    write_access(header | (uintptr_t)instruction, address);
}

static void on_access(UNUSED unsigned vcpu, uint32_t access, uint64_t address, void *instruction)
{
    uint64_t known = LOAD(*known_access(access));
    if (__builtin_expect((uint32_t)known != access, 0))
        return learn_access(access, address, instruction);
    write_access(known >> 32 | (uintptr_t)instruction, address);
}

static RARE void refill_and_access(uint32_t header, uint64_t address)
{
    if (stream_refill())
        write_access(header, address);
}

void watch_accesses(struct qemu_instruction *instruction, size_t index)
{
    uintptr_t place = HEADER(0, ACCESS_DETAIL(index, 0, 0), 0) & ~RECORD_FLAG;
    qemu_plugin_register_vcpu_mem_cb(instruction, on_access, CALLBACK_PLAIN,
                                     WATCH_LOADS_AND_STORES, (void *)place);
}
