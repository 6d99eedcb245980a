/* Tells the vCPUs apart.
 *
 * Their register files do that. The index that QEMU passes may be that of the vCPU for which the
 * block was translated, when several take turns on one thread (QEMU 11.1). */
#include "qemu/registers.h"
#include "system.h"

struct vcpu vcpus[MAX_CPUS];
_Atomic unsigned vcpu_count;

/* A vCPU's object ends in its register file. */
static RARE unsigned index_of_new(unsigned given, const void *registers, const void **object)
{
    unsigned index = given;
    const void *each;
    for (unsigned i = 0; cpu_by_index && (each = cpu_by_index(i)); i++)
        if (each < registers && each > *object)
            *object = each, index = i;
    while (index < MAX_CPUS && vcpus[index].registers)
        index++;
    if (index >= MAX_CPUS)
        give_up("the guest has more than 256 vCPUs");
    return index;
}

struct vcpu *find_vcpu(unsigned given_index, void *registers)
{
    for (unsigned i = 0; i < vcpu_count; i++)
        if (vcpus[i].registers == registers)
            return &vcpus[i];
    const void *object = NULL;
    unsigned index = index_of_new(given_index, registers, &object);
    struct vcpu *vcpu = &vcpus[index];
    *vcpu = (struct vcpu){.registers = registers,
                          .object = object,
                          .thread = &here,
                          .task = &vcpu->idle,
                          .idle = {.process_image = ++arena->process_images, .born = 1}};
    struct place first = registers_place(registers);
    vcpu->reset_pc = first.sp ? UINT64_MAX : first.pc;
    for (unsigned count = vcpu_count;
         count <= index && !atomic_compare_exchange_weak(&vcpu_count, &count, index + 1);)
        ;
    return vcpu;
}
