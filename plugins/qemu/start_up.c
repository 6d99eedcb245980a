/* Gives a user-mode QEMU what its command line can't: a program that is an open file, and an
 * environment that it neither acts on, reorders nor prunes. */
#include <sys/auxv.h>

#include "private.h"

uint64_t entry_point;

/* ---- Its command line. A chroot may lack /proc, but the words lie in a row ---- */

static char *next_word(char *word)
{
    return word + strlen(word) + 1;
}

/* Zeros end the stack. In user mode, QEMU's options end with `-0 NAME -- PROGRAM`. */
char *qemu_argument(const char *option)
{
    char *word = program_invocation_name;
    for (; strcmp(word, option) != 0; word = next_word(word))
        if (strcmp(word, "-0") == 0 || memcmp(word, &(long){0}, sizeof(long)) == 0)
            return NULL;
    return next_word(word);
}

/* ---- The program. QEMU has one path for it, and Linux three ---- */

static int program;
static bool has_taken_program;
static const char *real_path;
/* QEMU's argument, and what it uses for /proc/self/exe: that, or from 8.0 on a resolved copy. */
static char *qemus_word, *qemus_path;

/* This is how binfmt_misc would hand QEMU an open file. */
static unsigned long on_getauxval(unsigned long type)
{
    has_taken_program |= type == AT_EXECFD;
    return type == AT_EXECFD ? (unsigned long)program : getauxval(type);
}

static char *on_realpath(const char *path, char *resolved)
{
    if (path != qemus_word || !resolved)
        return realpath(path, resolved);
    if (!entry_point)
        qemus_path = resolved; /* Some QEMUs take AT_EXECFN from it too. */
    snprintf(resolved, PATH_MAX, "%s", entry_point ? real_path : qemus_word);
    return resolved;
}

int give_program(int file, const char *given, const char *real)
{
    qemus_word = qemus_path = next_word(next_word(qemu_argument("-0")));
    program = file < 0 ? open(qemus_word, O_RDONLY) : file;
    if (program == 0) { /* which QEMU 7.2 takes for none */
        program = dup(0);
        close(0);
    }
    real_path = real;
    snprintf(qemus_word, strlen(qemus_word) + 1, "%s", given);
    require(DETOUR({"getauxval", on_getauxval}, {"realpath", on_realpath}), "takes no open file");
    return program;
}

/* The word may grow over the strings that follow it. QEMU has copied those by now, and this path
 * was among them. */
void open_program_as(const char *path)
{
    strcpy(qemus_path, path);
}

/* ---- The environment ---- */

static char *const *next_entry; /* NULL once QEMU has them all */

/* QEMU copies each of its variables once, to make the guest's. A NULL ends that list. */
static char *on_strdup(const char *text)
{
    bool is_variable = false;
    for (char **each = environ; text && next_entry && !is_variable && *each; each++)
        is_variable = **each == *text && strcmp(*each, text) == 0;
    if (is_variable && !(text = *next_entry++))
        next_entry = NULL;
    return text ? strdup(text) : NULL;
}

void give_environment(char *const *entries)
{
    next_entry = entries;
    DETOUR({"g_strdup", on_strdup});
}

/* ---- At the first translation ---- */

void finish_start_up(struct qemu_block *block)
{
    require(has_taken_program, "takes no open file");
    require(!next_entry, "does not take the guest's environment");
    struct qemu_instruction *first = qemu_plugin_tb_get_insn(block, 0);
    entry_point = qemu_plugin_insn_vaddr(first);
    guest_base = (uintptr_t)qemu_plugin_insn_haddr(first) - entry_point;
    uint8_t told[MAX_INSTRUCTION_BYTES], found[MAX_INSTRUCTION_BYTES];
    size_t size = copy_instruction(first, told);
    require(guest_read(entry_point, found, size) == size && memcmp(told, found, size) == 0,
            "hides the guest's memory");
}
