/* Puts stars in place of the values of withheld variables, and of pieces of them.
 *
 * A replay that lacks a value keeps the stars. So a piece that is there by chance, such as the
 * "https://" of a secret address, must stay: it is taken only where its place or its look tells. */
#include <ctype.h>

#include "base/native.h"
#include "ops.h"

enum { GRAM = 4, GRAM_BITS = 15, MOST_TRIES = 64 };
enum { LEAST_PIECE = 6, LEAST_IN_PROGRAM = 12, RANDOM_BYTES = 8, RANDOM_CHANGES = 3 };

/* Where a value's bytes belong. They count on through the value, and then through its reverse. */
struct hole {
    uint32_t offset, size, variable, start;
};

/* "NAME=value\0", or that in reverse, as a register holds it for a guest of the other byte order. */
struct sought_text {
    uint32_t start, value_start, value_end, end;
    uint32_t variable;
    bool is_reversed, needs_name;
};

/* Bytes that came a few at a time, as from a shell's `read`. The first are left from last time. */
struct trickle {
    VECTOR(uint8_t) bytes;
    VECTOR(uint8_t *) places; /* of the new ones */
};

struct hole_maker {
    const uint8_t *bytes; /* of all texts */
    const struct sought_text *texts;
    struct sought_gram {
        uint32_t next, text;
    } *grams;                        /* one for each byte */
    uint32_t firsts[1 << GRAM_BITS]; /* like `next`, 1 plus the gram's index */
    const uint8_t *public;           /* the other variables and the command */
    size_t public_size;
    VECTOR(struct hole) holes;
    struct trickle inputs, sent, received;
};

enum surroundings { IN_PROGRAM, IN_DATA, IN_REGISTERS };

/* A match starts between `first` and `last`, the edges of one op, and may reach past them. */
struct search {
    uint8_t *start, *first, *last, *end;
    enum surroundings surroundings;
    const uint8_t *origin; /* of the holes' offsets, if they are wanted */
};

struct match {
    const struct sought_text *text;
    uint8_t *found;
    uint32_t start, end, value_start, value_end; /* among the texts' bytes */
};

static uint32_t slot_of(const uint8_t *bytes)
{
    uint32_t gram;
    memcpy(&gram, bytes, sizeof gram);
    return gram * 0x9e3779b1u >> (32 - GRAM_BITS);
}

API void index_texts(struct hole_maker *self, uint32_t count)
{
    while (count--) {
        const struct sought_text *text = &self->texts[count];
        for (uint32_t at = MIN(text->end - GRAM + 1, text->value_end); at-- > text->start;) {
            if (at + GRAM <= text->value_start)
                break;
            uint32_t *first = &self->firsts[slot_of(self->bytes + at)];
            self->grams[at] = (struct sought_gram){*first, count};
            *first = at + 1;
        }
    }
}

/* Words and names seldom change among letters and digits, or from small letters to capitals. */
static bool looks_random(const uint8_t *bytes, size_t size)
{
    unsigned changes = 0;
    for (size_t at = 1; at < size; at++) {
        uint8_t a = bytes[at - 1], b = bytes[at];
        bool differ = !isdigit(a) != !isdigit(b) || (islower(a) && isupper(b));
        changes = (changes << 1 | (isalnum(a) && isalnum(b) && differ)) % (1 << (RANDOM_BYTES - 1));
        if (size >= RANDOM_BYTES && __builtin_popcount(changes) >= RANDOM_CHANGES)
            return true;
    }
    return false;
}

static bool is_telling(const struct hole_maker *self, const struct search *in, struct match it)
{
    const struct sought_text *text = it.text;
    uint32_t size = it.value_end - it.value_start, length = it.end - it.start;
    const uint8_t *end = it.found + length, *value = self->bytes + it.value_start;
    bool has_head = it.value_start == text->value_start, has_tail = it.value_end == text->value_end;
    if (in->surroundings == IN_PROGRAM)
        return has_head && has_tail && size >= LEAST_IN_PROGRAM && !text->needs_name &&
               !text->is_reversed;
    if (text->is_reversed && in->surroundings != IN_REGISTERS)
        return false;
    if (text->needs_name)
        return has_head && has_tail &&
               (it.start == text->start ||
                (in->surroundings == IN_REGISTERS && it.start + GRAM - 1 <= it.value_start));
    if (has_head && has_tail)
        return true;
    bool is_cut = (has_head || it.found <= in->first) && (has_tail || end >= in->last);
    bool is_most = 4 * size >= 3 * (text->value_end - text->value_start);
    bool ends_in_zero = !end[-1] || (end < in->end && !*end);
    bool is_enough = in->surroundings == IN_REGISTERS
                         ? length >= LEAST_PIECE || ends_in_zero
                         : ((is_cut || is_most) && size >= LEAST_PIECE) || looks_random(value, size);
    return is_enough && !(size >= GRAM && memmem(self->public, self->public_size, value, size));
}

static struct match match_at(const struct hole_maker *self, const struct search *in, uint8_t *at,
                             uint32_t gram)
{
    const struct sought_text *text = &self->texts[self->grams[gram].text];
    struct match it = {text, at, gram, gram + GRAM, 0, 0};
    while (it.start > text->start && it.found > in->start &&
           it.found[-1] == self->bytes[it.start - 1])
        it.start--, it.found--;
    for (at += GRAM; it.end < text->end && at < in->end && *at == self->bytes[it.end]; at++)
        it.end++;
    it.value_start = MAX(it.start, text->value_start), it.value_end = MIN(it.end, text->value_end);
    return it;
}

/* Of two variables with one value, the name before it tells which is meant. */
static uint64_t merit_of(struct match it)
{
    return (uint64_t)(it.value_end - it.value_start) << 32 | (it.end - it.start);
}

/* Gives the end of any hole that it has made. */
static uint8_t *hide_at(struct hole_maker *self, const struct search *in, uint8_t *at)
{
    struct match best = {0};
    uint32_t next = self->firsts[slot_of(at)];
    for (int tries = 0; next && tries < MOST_TRIES; tries++, next = self->grams[next - 1].next) {
        if (memcmp(at, self->bytes + next - 1, GRAM))
            continue;
        struct match it = match_at(self, in, at, next - 1);
        if (merit_of(it) > merit_of(best) && is_telling(self, in, it))
            best = it;
    }
    const struct sought_text *text = best.text;
    if (!text)
        return NULL;
    uint8_t *hole = best.found + (best.value_start - best.start);
    uint32_t size = best.value_end - best.value_start, start = best.value_start - text->value_start;
    start += text->is_reversed ? text->value_end - text->value_start : 0;
    if (in->origin)
        PUSH(self->holes) = (struct hole){hole - in->origin, size, text->variable, start};
    return (uint8_t *)memset(hole, '*', size) + size;
}

/* Gives how far it has come, or NULL if it has found nothing. */
static uint8_t *hide(struct hole_maker *self, struct search in)
{
    size_t stride = in.surroundings == IN_PROGRAM ? LEAST_IN_PROGRAM - GRAM + 1 : 1;
    uint8_t *reached = NULL, *after;
    for (uint8_t *at = in.first; at < in.last && at + GRAM <= in.end;)
        if (UNLIKELY(self->firsts[slot_of(at)]) && (after = hide_at(self, &in, at)))
            at = in.start = reached = after;
        else
            at += stride;
    return reached;
}

static bool hide_in_word(struct hole_maker *self, void *word, size_t size, const uint8_t *origin)
{
    uint8_t *start = word, *end = start + size;
    return hide(self, (struct search){start, start, end, end, IN_REGISTERS, origin});
}

static void add_to_trickle(struct trickle *it, uint8_t *bytes, size_t size)
{
    while (size--)
        PUSH(it->bytes) = *bytes, PUSH(it->places) = bytes++;
}

static void hide_in_trickle(struct hole_maker *self, struct trickle *it, const uint8_t *origin)
{
    if (!it->places.count)
        return;
    uint8_t *start = it->bytes.items, *end = start + it->bytes.count, tail[2 * RANDOM_BYTES];
    size_t old = it->bytes.count - it->places.count, kept = MIN(it->bytes.count, sizeof tail);
    size_t first = self->holes.count;
    memcpy(tail, end - kept, kept);
    hide(self, (struct search){start, start, end, end, IN_DATA, start});
    size_t last = self->holes.count;
    for (size_t index = first; index < last; index++) {
        struct hole hole = self->holes.items[index];
        self->holes.items[index].size = 0;
        for (size_t at = MAX(hole.offset, old); at < hole.offset + hole.size; at++) {
            uint8_t *place = it->places.items[at - old];
            if (origin && *place != '*')
                PUSH(self->holes) = (struct hole){place - origin, 1, hole.variable,
                                                  hole.start + at - hole.offset};
            *place = '*';
        }
    }
    if (!origin)
        self->holes.count = first;
    memcpy(start, tail, it->bytes.count = kept);
    it->places.count = 0;
}

/* Only what starts in the first `size` bytes. */
API void hide_in_file(struct hole_maker *self, uint8_t *bytes, size_t size, size_t with_margin,
                      bool is_program)
{
    hide(self, (struct search){bytes, bytes, bytes + size, bytes + with_margin,
                               is_program ? IN_PROGRAM : IN_DATA, bytes});
}

/* The bytes of ops are in a row, so a value that was read in several pieces is whole. */
API void hide_in_ops(struct hole_maker *self, const struct op *ops, size_t count, uint8_t *bytes)
{
    struct search in = {bytes, bytes, bytes, bytes, IN_DATA, bytes};
    for (size_t index = 0, at = 0; index < count; at += ops[index++].bytes)
        if (ops[index].bytes == 1)
            add_to_trickle(&self->inputs, bytes + at, 1);
    for (const struct op *op = ops, *ahead = ops, *end = ops + count; op < end; op++) {
        in.first = in.last, in.last += op->bytes;
        if (op->kind == OP_REGISTERS) {
            for (uint8_t *at = in.first; at + sizeof(struct file_word) <= in.last;
                 at += sizeof(struct file_word))
                hide_in_word(self, at + offsetof(struct file_word, value), sizeof(uint64_t), bytes);
            in.start = in.end = in.last, ahead = op + 1;
            continue;
        }
        for (; ahead < end && ahead->kind != OP_REGISTERS; ahead++)
            in.end += ahead->bytes;
        bool is_frame = op->kind == OP_WRITE && op->flags & WRITE_IS_FRAME;
        in.surroundings = is_frame || op->kind == OP_GENERAL ? IN_REGISTERS : IN_DATA;
        in.start = hide(self, in) ?: in.start;
    }
    hide_in_trickle(self, &self->inputs, bytes);
}

/* ---- Events. A replay takes none of these from the recording, so they leave no holes ---- */

enum { ANY_SIZE = 7 }; /* but a struct's fixed one */

static void hide_in_record(struct hole_maker *self, uint32_t *record)
{
    uint8_t *payload = (uint8_t *)(record + 1), *end = payload + 4 * HEADER_WORDS(*record);
    struct stack *stack = (struct stack *)payload;
    struct access *access = (struct access *)payload;
    uint64_t word;
    switch (HEADER_KIND(*record)) {
    case REC_SYSCALL: /* It has all registers, whether the call uses them or not. */
        for (payload += offsetof(struct syscall_entry, arguments); payload < end; payload += 8)
            hide_in_word(self, payload, sizeof word, NULL);
        return;
    case REC_STACK:
        if ((word = stack->signal) && hide_in_word(self, &word, sizeof word, NULL))
            stack->signal = word;
        if ((word = stack->owner) && hide_in_word(self, &word, sizeof word, NULL))
            stack->owner = word;
        return;
    case REC_DATA:
        payload += sizeof *record;
        end = record[1] == DATA_WITHHELD ? payload : MIN(end, payload + record[1]);
        bool on_return = HEADER_DETAIL(*record) & DATA_DETAIL(0, 0, true);
        if (end - payload < LEAST_PIECE && HEADER_DETAIL(*record) & DATA_DETAIL(0, ANY_SIZE, 0))
            add_to_trickle(on_return ? &self->received : &self->sent, payload, end - payload);
        hide(self, (struct search){payload, payload, end, end, IN_DATA, NULL});
        return;
    case REC_ACCESS:
        word = access->value & ACCESS_MASK(WIDE_DETAIL(*record));
        if (word && hide_in_word(self, &word, sizeof word, NULL))
            access->value = 0, *record |= ACCESS_UNKNOWN << DETAIL_SHIFT;
    }
}

API void hide_in_events(struct hole_maker *self, uint32_t *words, size_t count)
{
    enum { GROUP = 16 };
    for (uint32_t *at = words, *end = words + count; at < end;) {
        for (uint32_t all = 0; at + GROUP < end; at += GROUP) {
            for (int i = 0; i < GROUP; i++)
                all |= at[i];
            if (all & RECORD_FLAG)
                break;
        }
        while (at < end && !(*at & RECORD_FLAG))
            at++;
        for (; at < end && *at & RECORD_FLAG; at += 1 + HEADER_WORDS(*at))
            hide_in_record(self, at);
    }
    hide_in_trickle(self, &self->sent, NULL);
    hide_in_trickle(self, &self->received, NULL);
}
