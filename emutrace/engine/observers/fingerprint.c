/* A hash of each thread's instructions. It does not matter where QEMU split them into blocks. Only
 * their bytes count, so neither does where the code was loaded. */
#include "engine/observer.h"
#include "hash.h"

struct thread_hash {
    int64_t now, before_last_block;
};

struct fingerprint {
    VECTOR(uint64_t) results;
    VECTOR(struct hash_piece) pieces; /* by block */
    VECTOR(struct thread_hash) threads;
};

static struct hash_piece hash_instructions(const struct engine *engine, uint32_t id, uint32_t count)
{
    const struct block *block = &engine->blocks.items[id];
    const uint8_t *lengths = engine->code.items + block->code;
    const uint8_t *byte = lengths + block->instructions;
    int64_t hash = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t value = lengths[i];
        for (const uint8_t *end = byte + lengths[i]; byte < end; byte++) {
            value = (value ^ *byte) * 0x9e3779b97f4a7c15ull;
            value ^= value >> 29;
        }
        hash = hash_append(hash, hash_piece_of(value));
    }
    return hash_piece_for(hash, count);
}

static void on_blocks(void *state, struct engine *engine, struct thread *thread, const uint32_t *at,
                      const uint32_t *end)
{
    struct fingerprint *self = state;
    for (uint32_t id = self->pieces.count; id < engine->blocks.count; id++)
        PUSH(self->pieces) = hash_instructions(engine, id, engine->blocks.items[id].instructions);
    struct thread_hash *kept = &AT(self->threads, thread->serial), hash = *kept;
    for (; at < end; at++)
        hash = (struct thread_hash){hash_append(hash.now, self->pieces.items[*at]), hash.now};
    *kept = hash;
}

static void on_cut(void *state, struct engine *engine, struct thread *thread, uint32_t executed)
{
    struct fingerprint *self = state;
    struct thread_hash *hash = &AT(self->threads, thread->serial);
    uint32_t id = thread->state.last_block;
    hash->now = hash_append(hash->before_last_block, hash_instructions(engine, id, executed));
    spend(engine, engine->blocks.items[id].size);
}

static void on_thread_end(void *state, struct engine *engine, struct thread *thread,
                          enum ending ending)
{
    struct fingerprint *self = state;
    PUSH(self->results) = hash_result(AT(self->threads, thread->serial).now);
}

OBSERVER(fingerprint, .on_blocks = on_blocks, .on_cut = on_cut, .on_thread_end = on_thread_end)
