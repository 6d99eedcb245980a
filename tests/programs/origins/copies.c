/* Runs `adds` from wherever the argument says, or changes it in its place. */
#include "templates.h"

enum { PAGE = 4096, FIXED = MAP_PRIVATE | MAP_FIXED };

/* The templates have a page to themselves. */
__asm__(".pushsection templates, 1, \"ax\"\n.balign 4096\n.popsection");

#define WAY(name) if (strcmp(way, name) == 0)

static char *place(const char *way, const char *program)
{
    char *own = code_of(adds), *page = (char *)((uintptr_t)own & -PAGE), *spare = fresh(PAGE);
    char *moved = spare + (own - page);
    WAY("function")
        return memcpy(spare + 40, own, SLOT);
    WAY("archive") { /* This program, one page into a file, and at first not executable. */
        int archive = open("archive", O_RDWR | O_CREAT | O_TRUNC, 0600), file = open(program, 0);
        size_t size = 0;
        for (ssize_t count = PAGE; count > 0; count = read(file, spare, PAGE))
            size += write(archive, spare, count);
        extern char __executable_start[];
        char *start = mmap(NULL, size -= PAGE, PROT_READ, MAP_PRIVATE, archive, PAGE);
        close(archive);
        mprotect(start, size, PROT_READ | PROT_EXEC);
        return start + (own - __executable_start);
    }
    WAY("mremap")
        return mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, spare), moved;
    memcpy(spare, page, PAGE);
    WAY("page")
        return moved;
    WAY("in-place")
        return memcpy(mmap(page, PAGE, ANY, FIXED | MAP_ANONYMOUS, -1, 0), spare, PAGE), own;
    WAY("moved-back")
        return mremap(spare, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page), own;
    mprotect(page, PAGE, ANY);
    WAY("overwritten")
        return memcpy(own, code_of(shifts), SLOT);
    /* The rest take their code from a file that is never mapped. */
    WAY("unmapped")
        mmap(page, PAGE, ANY, FIXED | MAP_ANONYMOUS, -1, 0);
    assert(read(open(strcmp(way, "patched") ? "foreign" : way, O_RDONLY), own, SLOT) > 0);
    return own;
}

/* Each way is tried in a child, with twice as many calls as the one before. */
int main(int count, char **words)
{
    for (int i = 1, status; i < count; i++) {
        if (fork() == 0) {
            run(place(words[i], words[0]), 1 << (i - 1));
            _exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    }
    return 0;
}
