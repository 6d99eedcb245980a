/* Prints what its parent learns of a crash, with and without a core file. */
#include "expect.h"

#include <sys/resource.h>

int main(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_CORE, &limit);
    for (int allows = 0; allows < 2; allows++) {
        limit.rlim_cur = allows ? 100 << 20 : 0;
        setrlimit(RLIMIT_CORE, &limit);
        pid_t child = fork();
        if (!child)
            abort();
        siginfo_t info;
        int status;
        EXPECT(waitid(P_PID, child, &info, WEXITED | WNOWAIT) == 0 && wait(&status) == child);
        printf("%d %#x\n", info.si_code, status);
    }
}
