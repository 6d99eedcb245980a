/* Built twice, with two values of NAME. */
__attribute__((noinline)) static void NAME(void)
{
    __asm__ volatile("");
}

void enter(void)
{
    NAME();
    __asm__ volatile("");
}
