/* Functions that optimizers copy, split, fold and outline. Each is called as often as it says. */
#include <stdio.h>

volatile int sink;

__attribute__((noinline)) void alpha(void) { sink += 3; }
__attribute__((noinline)) void omega(void) { sink += 3; } /* 2 calls; alpha has none */

static __attribute__((noinline)) int scaled(int n, int factor) /* 12 */
{
    int sum = 0;
    for (int i = 0; i < n; i++)
        sum += factor == 3 ? sink * factor : sink / factor;
    return sum;
}

int guarded(int n) /* 4, through a pointer */
{
    if (n < 2)
        return sink;
    char text[64];
    for (int i = 0; i < n; i++)
        sink += snprintf(text, sizeof text, "%d %d %d", i, n, sink);
    return snprintf(text, sizeof text, "%d %d", n, sink) + text[0];
}
int (*volatile pointer)(int) = guarded;
int never(int n) { return guarded(n) + guarded(n + 1) + guarded(sink); }

#ifdef __x86_64__
__attribute__((target_clones("avx2", "sse4.2", "default")))
#endif
int versioned(int n) /* 1 */
{
    return n + sink;
}

__attribute__((noinline)) void parallel(void) /* 1 */
{
#pragma omp parallel for num_threads(3)
    for (int i = 0; i < 300; i++)
        sink++;
}

int main(int count, char **words)
{
    for (int i = 0; i < count + 1; i++)
        omega();
    for (int i = 0; i < count + 3; i++)
        sink = scaled(sink & 7, 3) + scaled(sink & 7, 5) + scaled(i, 7) + pointer(i);
    parallel();
    return versioned(count) == -1;
}
