/* Hides what differs between versions of QEMU's plugin interface. */
#include "api.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

EXPORTED int qemu_plugin_version;

static int api;
static bool is_user_mode;
static struct qemu_events events;

/* Not strtol: new C libraries redirect it to a symbol that a fetched QEMU's library lacks. */
long option_number(const char *options, const char *name, long fallback)
{
    const char *digit = strstr(options, name);
    if (!digit)
        return fallback;
    long number = 0;
    for (digit += strlen(name); *digit >= '0' && *digit <= '9'; digit++)
        number = number * 10 + (*digit - '0');
    return number;
}

/* QEMU reads the version before it hands over our options, so fetch them from its command line. */
__attribute__((constructor)) static void declare_version(void)
{
    qemu_plugin_version = dlsym(RTLD_DEFAULT, "qemu_plugin_num_vcpus") ? 2 : 1;

    /* A chroot may lack /proc. The words lie in a row, up to the zeros that end the stack. */
    for (const char *word = program_invocation_name; memcmp(word, &(long){0}, sizeof(long));) {
        bool is_flag = strcmp(word, "-plugin") == 0;
        word += strlen(word) + 1;
        if (is_flag) {
            qemu_plugin_version = option_number(word, ",api=", qemu_plugin_version);
            return;
        }
    }
}

#define ARGUMENTS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f

static void translate_adapter(struct qemu_block *block)
{
    events.translate(block);
}

static void syscall_adapter(UNUSED unsigned vcpu, int64_t number, ARGUMENTS)
{
    events.syscall(number, (uint64_t[]){a, b, c, d, e, f});
}

static void return_adapter(UNUSED unsigned vcpu, int64_t number, int64_t result)
{
    events.syscall_return(number, result);
}

static void translate_adapter_with_id(UNUSED uint64_t id, struct qemu_block *block)
{
    translate_adapter(block);
}

static void syscall_adapter_with_id(UNUSED uint64_t id, unsigned vcpu, int64_t number, ARGUMENTS)
{
    syscall_adapter(vcpu, number, a, b, c, d, e, f);
}

static void return_adapter_with_id(UNUSED uint64_t id, unsigned vcpu, int64_t number,
                                   int64_t result)
{
    return_adapter(vcpu, number, result);
}

#define FOR_THIS_API(name) \
    (api >= API_WITHOUT_IDS ? (versioned_callback *)name : (versioned_callback *)name##_with_id)

void qemu_subscribe(uint64_t id, const struct qemu_info *info, struct qemu_events wanted)
{
    api = info->api;
    is_user_mode = !info->whole_system;
    events = wanted;
    qemu_plugin_register_vcpu_tb_trans_cb(id, FOR_THIS_API(translate_adapter), NULL);
    if (!info->whole_system) {
        qemu_plugin_register_vcpu_syscall_cb(id, FOR_THIS_API(syscall_adapter), NULL);
        qemu_plugin_register_vcpu_syscall_ret_cb(id, FOR_THIS_API(return_adapter), NULL);
    }
    qemu_plugin_register_atexit_cb(id, events.exit, NULL);
}

void qemu_copy_instruction(const struct qemu_instruction *instruction, uint8_t *bytes, size_t size)
{
    /* x86-64's vsyscall page has no bytes. QEMU makes the call and returns, but would fault here.
     */
    enum { RETURN = 0xc3 };
    if (is_user_mode && size == 1 && (int64_t)qemu_plugin_insn_vaddr(instruction) < 0) {
        *bytes = RETURN;
        return;
    }
    uintptr_t result = qemu_plugin_insn_data(instruction, bytes, size);
    if (api < API_COPIES_CODE)
        memcpy(bytes, (const void *)result, size);
}
