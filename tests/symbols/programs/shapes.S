/* x86-64 symbols of every shape. Each part is 16 bytes long, counted from `base`. */
#define PART .fill 16, 1, 0x90
#define FUNCTION(name) .type name, @function; name:

    .text
FUNCTION(base)              /* 0 */
    PART
    .size base, 16
    PART                    /* 1: nobody's */
FUNCTION(outer)             /* 2 */
    PART
FUNCTION(nested)            /* 3 */
    PART
    .size nested, 16
    PART                    /* 4 */
label_in_sized:             /* 5 */
    PART
    .size outer, . - outer
    .globl no_type
no_type:                    /* 6 */
    PART
.Lkept_by_the_assembler:    /* 7 */
    PART
    .cfi_startproc          /* 8: only an unwind record */
    PART
    .cfi_endproc
FUNCTION(no_size)           /* 9 */
    .cfi_startproc
    PART
loop:                       /* 10 */
    PART
    .cfi_endproc
    PART                    /* 11: nobody's */
FUNCTION(a)                 /* Empty. */
    .size a, 0
FUNCTION(left)              /* 12 */
    PART
FUNCTION(right)             /* 13 */
    PART
    .size left, 32
    PART                    /* 14 */
    .size right, 32
FUNCTION(latinX)       /* 15 */
    PART
    .size latinX, 16
    PART                    /* 16: nobody's */
