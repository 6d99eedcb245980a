/* Loads, runs and unloads each library in turn. Fails unless they all get the same address. */
#include <dlfcn.h>
#include <stddef.h>

int main(int count, char **paths)
{
    void (*previous)(void) = NULL;
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_LAZY);
        void (*enter)(void) = dlsym(library, "enter");
        if (previous && enter != previous)
            return 1;
        (previous = enter)();
        dlclose(library);
    }
    return 0;
}
