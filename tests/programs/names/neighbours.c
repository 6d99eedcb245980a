/* On Arm these unwind alike, so the linker gives them one entry of its index. */
volatile int sink;

static __attribute__((noinline)) void first(void) { sink += 1; }
static __attribute__((noinline)) void second(void) { sink += 2; }

int main(void)
{
    for (int i = 0; i < 37; i++)
        first();
    for (int i = 0; i < 41; i++)
        second();
    return 0;
}
