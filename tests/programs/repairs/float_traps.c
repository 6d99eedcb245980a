/* x86's floating-point exceptions trap once they are unmasked, and only then. */
#include "expect.h"

#include <fenv.h>
#include <math.h>
#include <setjmp.h>

static volatile double zero, one = 1, three = 3, huge = 1e300, tiny = 1e-300, result;
static volatile long double long_zero, long_result;
static volatile int code, traps;
static void *volatile place;
static sigjmp_buf escape;

static void leave(int number, siginfo_t *info, void *context)
{
    code = info->si_code;
    siglongjmp(escape, 1);
}

#define CODE_OF(exceptions, ...)         \
    ({                                   \
        code = 0;                        \
        if (!sigsetjmp(escape, 1)) {     \
            feenableexcept(exceptions);  \
            __VA_ARGS__;                 \
        }                                \
        fesetenv(FE_DFL_ENV);            \
        code;                            \
    })

static void *divide(void *nothing)
{
    result = one / zero;
    return NULL;
}

static void divide_in_a_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, divide, NULL);
    pthread_join(thread, NULL);
}

static void each_kind(void)
{
    sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = leave, .sa_flags = SA_SIGINFO}, NULL);
    EXPECT(CODE_OF(0, divide(NULL)) == 0);
    EXPECT(CODE_OF(FE_DIVBYZERO, divide(NULL)) == FPE_FLTDIV);
    EXPECT(CODE_OF(FE_INVALID | FE_OVERFLOW, divide(NULL), result = sin(one) + exp(three)) == 0);
    EXPECT(CODE_OF(FE_INVALID, result = zero / zero) == FPE_FLTINV);
    EXPECT(CODE_OF(FE_INVALID, result = sqrt(-one)) == FPE_FLTINV);
    EXPECT(CODE_OF(FE_INVALID, traps = huge) == FPE_FLTINV);
    EXPECT(CODE_OF(FE_OVERFLOW, result = huge * huge) == FPE_FLTOVF);
    EXPECT(CODE_OF(FE_UNDERFLOW, result = tiny * tiny) == FPE_FLTUND);
    EXPECT(CODE_OF(FE_INEXACT, result = one / three) == FPE_FLTRES);
    EXPECT(CODE_OF(FE_DIVBYZERO, result = log(zero)) == FPE_FLTDIV);
    EXPECT(CODE_OF(FE_OVERFLOW, feraiseexcept(FE_OVERFLOW)) == FPE_FLTOVF);
    EXPECT(CODE_OF(FE_DIVBYZERO, long_result = 1 / long_zero) == FPE_FLTDIV);
    EXPECT(CODE_OF(0, divide(NULL), feenableexcept(FE_DIVBYZERO), result = one + one,
                   EXPECT(fetestexcept(FE_DIVBYZERO))) == 0);
}

static void mask_and_retry(int number, siginfo_t *info, void *context)
{
    char *state = (char *)((ucontext_t *)context)->uc_mcontext.fpregs;
    *(uint32_t *)(state + (sizeof(long) == 4 ? 112 : 0) + 24) |= 0x1f80;
    place = info->si_addr;
    traps++;
}

/* The trap comes in the block that unmasks, and leaves the operands and the flags as they were. */
static void in_one_block(void)
{
    struct sigaction action = {.sa_sigaction = mask_and_retry, .sa_flags = SA_SIGINFO};
    extern char at_fault[];
    unsigned unmasked = 0x1f80 & ~(FE_INEXACT << 7), count = 0;
    double quotient = one;
    char is_below;
    sigaction(SIGFPE, &action, NULL);
    traps = 0;
    __asm__ volatile("inc %1; cmp $2, %1; ldmxcsr %3; at_fault: divsd %4, %0; setb %2; inc %1"
                     : "+x"(quotient), "+r"(count), "=&q"(is_below)
                     : "m"(unmasked), "m"(three));
    EXPECT(traps == 1 && place == at_fault && quotient == one / three && count == 2 && is_below);
}

int main(void)
{
    EXPECT(IN_CHILD(in_one_block()) == 0);
    EXPECT(IN_CHILD(feenableexcept(FE_DIVBYZERO), divide_in_a_thread()) == -SIGFPE);
    each_kind();
}
