/* Writes and reads the sections of a checkpoint. */
#include "saved.h"

void add_rows(struct section_writer *writer, enum section_kind kind, const void *rows, size_t size,
              size_t count)
{
    writer->row_sizes[kind] = size;
    EXTEND(writer->rows[kind], rows, size * count);
}

void write_sections(struct section_writer *writer, byte_vector *out)
{
    EXTEND(*out, &(uint64_t){SECTIONS_MARK}, sizeof(uint64_t));
    for (uint32_t kind = 0; kind < SECTION_KINDS; kind++) {
        byte_vector *rows = &writer->rows[kind];
        if (rows->count) {
            uint32_t size = writer->row_sizes[kind];
            struct section_header header = {kind, size, rows->count / size};
            EXTEND(*out, &header, sizeof header);
            EXTEND(*out, rows->items, rows->count);
        }
        free(rows->items);
    }
}

bool find_sections(struct section_reader *reader, const uint8_t *state, size_t size)
{
    struct input input = {state, state + size};
    uint64_t mark;
    *reader = (struct section_reader){0};
    if (!take_value(&input, &mark, sizeof mark) || mark != SECTIONS_MARK)
        return false;
    for (struct section_header header; take_value(&input, &header, sizeof header);) {
        const uint8_t *rows = take_bytes(&input, (size_t)header.row_size * header.rows);
        if (!rows || header.row_size < sizeof(uint32_t))
            return false;
        if (header.kind < SECTION_KINDS)
            reader->sections[header.kind] = (struct section){rows, header.row_size, header.rows};
    }
    return input.at == input.end;
}

bool take_row(struct section *section, void *row, size_t size)
{
    if (!section->rows_left)
        return false;
    memcpy(memset(row, 0, size), section->next, MIN(size, section->row_size));
    section->next += section->row_size;
    section->rows_left--;
    return true;
}
