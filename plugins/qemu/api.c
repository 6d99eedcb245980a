/* Hides what differs between versions of QEMU's plugin API. */
#include "private.h"

EXPORTED int qemu_plugin_version;

struct qemu_info qemu;
const struct qemu_events *events;

static uint64_t plugin;
static char **options, **options_end;
static void (*after_reset)(void);

/* QEMU reads the version before it hands over our options, so fetch them from its command line. */
__attribute__((constructor)) static void declare_version(void)
{
    int oldest = QEMU_SYMBOL("qemu_plugin_num_vcpus") ? 2 : 1;
    qemu_plugin_version = number_after(",api=", qemu_argument("-plugin"), oldest);
}

#define REMEDY "name another with --qemu, or update emutrace"

void require(bool holds, const char *otherwise)
{
    if (!holds)
        give_up("this QEMU %s: " REMEDY, otherwise);
}

void meet_qemu(uint64_t id, const struct qemu_info *info, int option_count, char **given)
{
    plugin = id, qemu = *info;
    options = given, options_end = given + option_count;
    if (plugin_option("probe=")) {
        fprintf(stderr, "emutrace plugin ready on API %d\n", qemu.api);
        _exit(0);
    }
    if (qemu.api > NEWEST_API)
        give_up("this QEMU has version %d of the plugin API, and emutrace knows none past %d: %s",
                qemu.api, NEWEST_API, REMEDY);
}

const char *plugin_option(const char *name)
{
    for (char **each = options; each < options_end; each++)
        if (strncmp(*each, name, strlen(name)) == 0)
            return *each + strlen(name);
    return NULL;
}

long plugin_number(const char *name, long fallback)
{
    return number_after("", plugin_option(name), fallback);
}

/* ---- Events ---- */

#define ARGUMENTS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f

static void on_translation(struct qemu_block *block)
{
    if (!qemu_plugin_tb_n_insns(block))
        return;
    if (!qemu.is_system && !entry_point)
        finish_start_up(block);
    if (!qemu.is_system)
        watch_for_syscall(block);
    note_thumb_conditions(block);
    events->translate(block);
}

static void on_syscall(UNUSED unsigned vcpu, int64_t number, ARGUMENTS)
{
    enter_syscall(number, (uint64_t[]){a, b, c, d, e, f});
}

static void on_return(UNUSED unsigned vcpu, int64_t number, int64_t result)
{
    leave_syscall(number, result);
}

static void on_translation_with_id(UNUSED uint64_t id, struct qemu_block *block)
{
    on_translation(block);
}

static void on_syscall_with_id(UNUSED uint64_t id, unsigned vcpu, int64_t number, ARGUMENTS)
{
    on_syscall(vcpu, number, a, b, c, d, e, f);
}

static void on_return_with_id(UNUSED uint64_t id, unsigned vcpu, int64_t number, int64_t result)
{
    on_return(vcpu, number, result);
}

#define FOR_THIS_API(name)                                    \
    (qemu.api >= API_WITHOUT_IDS ? (versioned_callback *)name \
                                 : (versioned_callback *)name##_with_id)

static void register_callbacks(void)
{
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, FOR_THIS_API(on_translation), NULL);
    qemu_plugin_register_atexit_cb(plugin, events->exit, NULL);
    if (qemu.is_system)
        return;
    qemu_plugin_register_vcpu_syscall_cb(plugin, FOR_THIS_API(on_syscall), NULL);
    qemu_plugin_register_vcpu_syscall_ret_cb(plugin, FOR_THIS_API(on_return), NULL);
}

void subscribe(const struct qemu_events *wanted)
{
    events = wanted;
    register_callbacks();
    if (qemu.is_system)
        watch_traps();
    else
        watch_loader();
}

static void on_reset(void)
{
    register_callbacks();
    after_reset();
}

void translate_again(void (*then)(void))
{
    after_reset = then;
    qemu_plugin_reset(plugin, on_reset, NULL);
}

/* ---- Blocks and instructions ---- */

void call_at_block(struct qemu_block *block, run_callback *callback, uintptr_t data)
{
    qemu_plugin_register_vcpu_tb_exec_cb(block, callback, CALLBACK_PLAIN, (void *)data);
}

void call_at_instruction(struct qemu_instruction *it, run_callback *callback, uintptr_t data)
{
    qemu_plugin_register_vcpu_insn_exec_cb(it, callback, CALLBACK_PLAIN, (void *)data);
}

struct qemu_instruction *last_instruction(const struct qemu_block *block)
{
    return qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
}

uint64_t block_address(const struct qemu_block *block)
{
    return qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, 0));
}

size_t copy_instruction(const struct qemu_instruction *it, uint8_t bytes[MAX_INSTRUCTION_BYTES])
{
    enum { RETURN = 0xc3 };
    size_t size = smaller(qemu_plugin_insn_size(it), MAX_INSTRUCTION_BYTES);
    /* x86-64's vsyscall page has no bytes. QEMU makes the call and returns, but would fault. */
    if (!qemu.is_system && size == 1 && (int64_t)qemu_plugin_insn_vaddr(it) < 0)
        *bytes = RETURN;
    else if (qemu.api < API_COPIES_CODE)
        memcpy(bytes, (const void *)qemu_plugin_insn_data(it, NULL, 0), size);
    else
        qemu_plugin_insn_data(it, bytes, size);
    return size;
}

uint32_t verdict_on_last(const struct qemu_block *block, const struct pattern *patterns)
{
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    return verdict_on(bytes, copy_instruction(last_instruction(block), bytes), patterns);
}

const uint8_t *page_of_instruction(const struct qemu_instruction *it)
{
    const uint8_t *code = qemu_plugin_insn_haddr(it);
    return code ? code - qemu_plugin_insn_vaddr(it) % PAGE : NULL;
}
