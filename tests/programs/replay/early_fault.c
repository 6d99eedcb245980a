/* A function whose first block faults. */
static int *volatile nowhere;

__attribute__((noipa)) void fault_at_once(void)
{
    *nowhere = 1;
}

int main(void)
{
    fault_at_once();
}
