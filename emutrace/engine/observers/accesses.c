/* The loads and stores of the window. */
#include "engine/observer.h"

struct accesses {
    VECTOR(struct memory_access) rows;
};

static void on_access(void *state, struct engine *engine, struct thread *thread,
                      const struct memory_access *access)
{
    PUSH(((struct accesses *)state)->rows) = *access;
}

OBSERVER(accesses, .on_access = on_access)
