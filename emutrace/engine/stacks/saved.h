/* The layout of a checkpoint: a mark, and then sections, each a table of rows of one size.
 *
 * A reader skips the sections that it does not know and the ends of rows that are longer than its
 * own, and fills up shorter rows with zeros. So state can be added without a new version. */
#pragma once

#include "state.h"

#define SECTIONS_MARK 0xff736e6f69746365ull /* Version 1 had a time there, never so late. */

enum section_kind {
    SECTION_ENGINE,         /* struct saved_engine, once */
    SECTION_CONTEXTS,       /* struct saved_context */
    SECTION_CONTEXT_STATES, /* struct context_state, one for each of those */
    SECTION_FRAMES,         /* the start of struct frame, of each context in turn */
    SECTION_INTERRUPTIONS,  /* struct interruption, likewise */
    SECTION_THREADS,        /* struct saved_thread */
    SECTION_THREAD_STATES,  /* struct thread_state, one for each of those */
    SECTION_SYSCALL_DATA,   /* words, of each thread in turn */
    SECTION_BORROWINGS,     /* struct borrowing, of each context in turn */
    SECTION_BROAD_POSTS,    /* struct broad_posts, once */
    SECTION_POSTS,          /* struct saved_post */
    SECTION_KINDS,
};

struct section_header {
    uint32_t kind, row_size, rows;
};

struct saved_engine {
    uint64_t published;
    uint32_t stream, next_context;
};

struct saved_context {
    uint64_t high;
    uint32_t frames, interruptions;
    uint32_t borrowings, unused;
};

struct saved_thread {
    uint32_t context, home; /* rows of SECTION_CONTEXTS */
    uint32_t stream, data_words;
};

struct saved_post {
    uint64_t place, time;
};

typedef VECTOR(uint8_t) byte_vector;

struct section_writer {
    byte_vector rows[SECTION_KINDS];
    uint32_t row_sizes[SECTION_KINDS];
};

struct section_reader {
    struct section {
        const uint8_t *next;
        uint32_t row_size, rows_left;
    } sections[SECTION_KINDS];
};

/* saved.c */
void add_rows(struct section_writer *, enum section_kind, const void *, size_t size, size_t count);
/* Appends the checkpoint, and frees the rows. */
void write_sections(struct section_writer *, byte_vector *);
bool find_sections(struct section_reader *, const uint8_t *, size_t size);
bool take_row(struct section *, void *row, size_t size);

#define ADD_ROW(writer, kind, row) add_rows(writer, kind, &(row), sizeof(row), 1)
#define TAKE_ROW(reader, kind, row) take_row(&(reader)->sections[kind], &(row), sizeof(row))

struct input {
    const uint8_t *at, *end;
};

/* NULL if there are not so many bytes left. */
INLINE const uint8_t *take_bytes(struct input *input, size_t size)
{
    if ((size_t)(input->end - input->at) < size)
        return NULL;
    return (input->at += size) - size;
}

INLINE bool take_value(struct input *input, void *value, size_t size)
{
    const uint8_t *bytes = take_bytes(input, size);
    return bytes && memcpy(value, bytes, size);
}

/* version_1.c. False if the state is damaged. */
bool upgrade_version_1(const uint8_t *state, size_t size, byte_vector *upgraded);
