/* One chunk of a program's events, in the form from which a replay's scripts are written. */
#pragma once

#include "base/native.h"
#include "ops.h"

enum step_ending { STEP_GOES_ON, STEP_FORKS, STEP_ENDS_PROCESS };

/* One thread runs a path, in which its clock never jumps, and then come ops. Each of those starts
 * where the last step's ended. A signal's delivery and a process's end are steps with no path. */
struct step {
    uint64_t time, instructions;
    uint64_t cut_at; /* the address of an instruction of the last block that did not finish */
    uint32_t unrun;  /* 1 plus the instructions after that one; 0 if there is no such cut */
    uint32_t process_image, tid;
    uint32_t path_end, ops_end;
    uint32_t outputs; /* ops that will be answered */
    uint32_t signal;  /* that its ops deliver */
    uint32_t ending;
    uint32_t argument; /* the child's process image; or the syscall that ended it, if one did */
};

struct step_phrase {
    uint32_t first_block, length, instructions;
};

struct step_tables {
    VECTOR(struct step) rows;
    VECTOR(uint32_t) path; /* of phrases, whose numbers never start over */
    VECTOR(uint32_t) ops;
    VECTOR(struct step_phrase) phrases;
    VECTOR(uint32_t) phrase_blocks;
};

/* The tables of struct step_tables, and the recording's code. */
struct script_source {
    const struct step *steps;
    const uint32_t *path, *ops;
    const struct step_phrase *phrases;
    const uint32_t *phrase_blocks;
    const struct block *blocks;
    const uint8_t *code;
    uint64_t chunk;
};
