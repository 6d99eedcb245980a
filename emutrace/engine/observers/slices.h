/* What slices.c gives out, which the exporters' C reads too. */
#pragma once

#include "rows.h"

/* The others take bits that no frame has. */
enum slice_flag {
    SLICE_GUESSED = FRAME_GUESSED,
    SLICE_SIGNAL = FRAME_SIGNAL,
    SLICE_SYSCALL = FRAME_SYSCALL,
    SLICE_CALLED = FRAME_CALLED,
    SLICE_FOLDED = 8,      /* stands for all deeper frames */
    SLICE_BEGUN = 32,      /* its start was given out before */
    SLICE_UNFINISHED = 64, /* gives out just the start */
    SLICE_PINNED = 128,    /* wanted however short it is */
};

struct slice {
    uint64_t start, end;
    uint64_t serial;       /* in the order of their ends */
    uint64_t instructions; /* that ran on its stack meanwhile; not known for a syscall */
    uint32_t name;         /* a function, or a syscall's number */
    uint32_t context;
    uint16_t depth, flags;
    uint32_t signal;
};

struct slice_track {
    uint32_t id, process_image, pid, tid, is_fibre;
};

struct slices {
    uint64_t shortest; /* slices below this length are only kept in the tail */
    uint64_t pins;     /* how many slices may yet be pinned by the syscalls beneath them */
    uint64_t fold_depth;
    struct slice *tail; /* a ring of the last slices */
    uint64_t tail_size; /* 0 or a power of two */
    uint32_t word;      /* of a frame, for SLICE_BEGUN and SLICE_PINNED */
    bool with_syscalls;

    uint64_t count;
    unsigned trap_flags; /* of the frame whose place the next syscall's slice takes */
    VECTOR(struct slice) rows;
    VECTOR(struct slice_track) tracks;
    VECTOR(struct syscall) syscalls;
    syscall_words syscall_data;
};

/* Gives out the starts of the frames that are still open, so that a stream of slices can be
 * written without waiting for their ends. */
API void slices_begin_open(struct slices *, struct engine *);
