/* Finds where the recorded path reaches an address. */
#include "engine/observers/steps.h"
#include "engine/stacks/code.h"

enum { UNSEEN, MISSES, REACHES };

struct address_search {
    const uint64_t *addresses;
    size_t count;
    uint8_t *verdicts; /* on the chunk's phrases */
    bool wants_last;
    uint64_t step, instruction; /* what was found */
};

static bool is_wanted(const struct address_search *search, uint64_t address)
{
    for (size_t i = 0; i < search->count; i++)
        if (search->addresses[i] == address)
            return true;
    return false;
}

/* `from` and `to` count instructions from the phrase's start, and may lie outside it. */
static int64_t find_in_phrase(const struct address_search *search,
                              const struct script_source *source, const struct step_phrase *phrase,
                              int64_t from, int64_t to)
{
    int64_t found = -1, index = 0;
    for (uint32_t i = 0; i < phrase->length; i++) {
        const struct block *block = &source->blocks[source->phrase_blocks[phrase->first_block + i]];
        uint64_t address = block->address;
        for (uint32_t at = 0; at < block->instructions; at++, index++) {
            if (from <= index && index < to && (found < 0 || search->wants_last) &&
                is_wanted(search, address))
                found = index;
            address += source->code[block->code + at];
        }
    }
    return found;
}

static int64_t find_in_step(const struct address_search *search,
                            const struct script_source *source, size_t index, int64_t from,
                            int64_t to)
{
    const uint32_t *at = source->path + (index ? source->steps[index - 1].path_end : 0);
    const uint32_t *end = source->path + source->steps[index].path_end;
    int64_t done = 0, way = search->wants_last ? -1 : 1;
    for (int64_t start = search->wants_last ? to - 1 : from; at + 1 < end; at++) {
        if (done + source->phrases[*at].instructions > start)
            break;
        done += source->phrases[*at].instructions;
    }
    for (;; at += way) {
        const struct step_phrase *phrase = &source->phrases[*at];
        uint8_t *verdict = &search->verdicts[*at];
        if (*verdict == UNSEEN)
            *verdict = find_in_phrase(search, source, phrase, 0, INT64_MAX) < 0 ? MISSES : REACHES;
        int64_t found =
            *verdict == MISSES ? -1 : find_in_phrase(search, source, phrase, from - done, to - done);
        if (found >= 0)
            return done + found;
        if (search->wants_last ? done <= from : done + phrase->instructions >= to)
            return -1;
        done += search->wants_last ? -(int64_t)source->phrases[at[-1]].instructions
                                   : phrase->instructions;
    }
}

/* Looks at some steps, each from one of its instructions up to another. */
API bool find_address(struct address_search *search, const struct script_source *source,
                      const int64_t *steps, const int64_t *from, const int64_t *to, size_t count)
{
    for (size_t done = 0; done < count; done++) {
        size_t i = search->wants_last ? count - 1 - done : done;
        int64_t found = from[i] < to[i] ? find_in_step(search, source, steps[i], from[i], to[i]) : -1;
        if (found >= 0) {
            search->step = steps[i], search->instruction = found;
            return true;
        }
    }
    return false;
}
