/* Adds up a series until its terms no longer count. long double has 64 bits of mantissa on x86,
 * 113 on aarch64 and RISC-V, and 53 on 32-bit Arm, so the table is only long enough on some. */
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TERMS = 24 };

static long double terms[MOST_TERMS];

static int fill_terms(long double x)
{
    long double sum = 0, term = 1;
    int count = 0;
    while (sum + term != sum) { /* the bug */
        if (count == MOST_TERMS) {
            fputs("the series does not converge\n", stderr);
            exit(1);
        }
        terms[count++] = term;
        sum += term;
        term *= x / count;
    }
    return count;
}

int main(int argc, char **argv)
{
    long double sum = 0;
    for (int count = fill_terms(argc > 1 ? atoi(argv[1]) : 1); count > 0; count--)
        sum += terms[count - 1];
    printf("%.10Lf\n", sum);
    return 0;
}
