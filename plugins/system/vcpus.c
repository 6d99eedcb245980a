/* Tells the vCPUs apart, by their register files. */
#include "system.h"

struct vcpu vcpus[MAX_CPUS];
_Atomic unsigned vcpu_count;

struct vcpu *find_vcpu(unsigned index, void *registers)
{
    for (unsigned i = 0; i < vcpu_count; i++)
        if (vcpus[i].registers == registers)
            return &vcpus[i];
    void *cpu = find_cpu(registers, &index);
    while (index < MAX_CPUS && vcpus[index].registers)
        index++;
    if (index >= MAX_CPUS)
        give_up("the guest has more than 256 vCPUs");
    struct vcpu *vcpu = &vcpus[index];
    *vcpu = (struct vcpu){.registers = registers,
                          .cpu = cpu,
                          .thread = &here,
                          .task = &vcpu->idle,
                          .idle = {.process_image = ++arena->process_images, .born = 1}};
    struct place first = place_in(registers);
    vcpu->reset_pc = first.sp ? UINT64_MAX : first.pc;
    for (unsigned count = vcpu_count;
         count <= index && !atomic_compare_exchange_weak(&vcpu_count, &count, index + 1);)
        ;
    return vcpu;
}

/* The block is for a vCPU that stands at that very address, and most likely for the last one. */
unsigned instruction_set_at(uint64_t address)
{
    const uint64_t REAL_MODE_END = 0x100000, RESET_VECTOR = 0xfffffff0;
    if (!(guest->traits & TRAIT_CODE_MODES) || address > UINT32_MAX)
        return SET_64;
    int set = self.registers ? x86_instruction_set(self.registers, address) : UNKNOWN_SET;
    FOR_EACH_OWN_VCPU(each)
        set = set == UNKNOWN_SET ? x86_instruction_set(each->registers, address) : set;
    if (set != UNKNOWN_SET)
        return set;
    /* We have not met this vCPU, so it has probably just been reset. */
    return address < REAL_MODE_END || address == RESET_VECTOR ? SET_16 : SET_64;
}
