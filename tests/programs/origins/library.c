/* Built with different values of NAME, it has the same code under another name. */
#ifdef LARGE
const char ballast[3 << 20] = {1};
#endif

static volatile int count;

__attribute__((noipa)) static void NAME(void)
{
    count++;
}

void enter(void)
{
    NAME();
    count++;
}
