/* Handlers on a stack in the data, in a mapping, and in a caller's frame. */
#include "flow.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

static sigjmp_buf way_back;
static volatile int jumps_back;

FRAME static void deeper_aside(int number)
{
    EXPECT("main alternate_stacks visit * aside * deeper_aside");
    if (jumps_back)
        siglongjmp(way_back, 1);
}

FRAME static void aside(int number)
{
    EXPECT("main alternate_stacks visit * aside");
    raise(SIGUSR2);
    EXPECT("main alternate_stacks visit * aside");
}

FRAME static void visit(void *stack)
{
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK_BYTES}, NULL);
    for (jumps_back = 0; jumps_back < 2; jumps_back++) {
        if (!sigsetjmp(way_back, 1))
            raise(SIGUSR1);
        EXPECT("main alternate_stacks visit");
    }
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

SCENARIO(alternate_stacks)
{
    static char in_data[STACK_BYTES];
    char in_frame[STACK_BYTES];
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = aside, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = deeper_aside}, NULL);
    visit(in_data);
    visit(in_frame);
    visit(mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    EXPECT_CALLS(aside, 6);
}
