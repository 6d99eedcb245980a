/* For debugged.c to load. */
__thread int tripled = 1;

int triple(int x)
{
    tripled = FACTOR * x;
    return tripled;
}
