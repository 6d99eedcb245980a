/* Starts the recording, or with a word stops it, between two calls. */
#include <emutrace.h>

void before(void) {}
void after(void) {}

int main(int count, char **words)
{
    before();
    if (*words[1])
        emutrace_stop();
    else
        emutrace_start();
    after();
    return 0;
}
