/* As in V8: a helper returns into generated code, which takes over the interpreter's frame. */
#include "flow.h"

#include <string.h>
#include <sys/mman.h>

ROUTINE(interpret, "push %rbp\n mov %rsp, %rbp\n sub $32, %rsp\n call replace\n leave\n ret");
ROUTINE(replace, "mov %rdi, (%rsp)\n ret");
__asm__("loop: mov $1000, %ecx\n1: dec %ecx\n jnz 1b\n leave\n ret\nloop_end:");
void interpret(void *code);
extern char loop[], loop_end[];

SCENARIO(on_stack_replacement)
{
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *code = mmap(NULL, 4096, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    interpret(memcpy(code, loop, loop_end - loop));
    EXPECT("main on_stack_replacement");
}
