/* x86's code is 64-bit, 32-bit or 16-bit by its segment, which QEMU does not tell a plugin. */
#include "x86.h"

#include "registers.h"
#include "system/system.h"

enum { SET_64, SET_32, SET_16 };
enum { CODE_IS_32 = 1 << 4, CODE_IS_64 = 1 << 15 };
#define REAL_MODE_END 0x100000u
#define RESET_VECTOR 0xfffffff0u

/* QEMU's register file, from the program counter on. */
struct x86_state {
    uint64_t pc, flags[5];
    uint32_t mode, more_mode;
    struct {
        uint64_t selector, base, limits;
    } es, cs;
};

/* It is the vCPU that the block is for if it stands at that very address. */
static const struct x86_state *state_at(const struct vcpu *vcpu, uint64_t address)
{
    if (!vcpu || !vcpu->registers || vcpu->thread != &here)
        return NULL;
    const struct x86_state *state = (const void *)((const char *)vcpu->registers + pc_offset);
    uint64_t base = state->mode & CODE_IS_64 ? 0 : state->cs.base;
    return (uint32_t)(base + state->pc) == address ? state : NULL;
}

unsigned mode_at(uint64_t address)
{
    if (!(guest->traits & TRAIT_CODE_MODES) || address > UINT32_MAX)
        return SET_64;
    const struct x86_state *state = state_at(here.vcpu, address);
    for (unsigned i = 0; !state && i < vcpu_count; i++)
        state = state_at(&vcpus[i], address);
    if (!state) /* We have not met this vCPU, so it has probably just been reset. */
        return address < REAL_MODE_END || address == RESET_VECTOR ? SET_16 : SET_64;
    return state->mode & CODE_IS_64 ? SET_64 : state->mode & CODE_IS_32 ? SET_32 : SET_16;
}
