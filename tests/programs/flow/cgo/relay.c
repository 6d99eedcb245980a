void back(int depth);

void relay(int depth)
{
    back(depth);
    __asm__ volatile("" ::: "memory");
}
