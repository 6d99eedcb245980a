/* Built without unwind tables and stripped, only the label, which has no size, is left before
 * `hidden`. */
volatile int sink;

__asm__(".text\n.globl label\nlabel: .space 16");

static __attribute__((noinline)) void hidden(void) { sink++; }

int main(void)
{
    for (int i = 0; i < 37; i++)
        hidden();
    return 0;
}
