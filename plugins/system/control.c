/* Installs the plugin in a system emulator, and turns tracing on and off. */
#include <stdio.h>
#include <string.h>

#include "system.h"

__thread struct vcpu_thread here;
const struct machine *machine;
const struct kernel *kernel;
bool is_tracing;
uint32_t period = 1;

static uint64_t plugin;
static struct qemu_info qemu;
static atomic_bool is_resetting;
static bool is_on; /* tracing, or pretending to */

void give_up(const char *reason)
{
    fprintf(stderr, "emutrace: %s\n", reason);
    _exit(1);
}

void write_message(const char *text)
{
    struct PACKED {
        struct note note;
        char text[256];
    } message = {{.process_image = here.vcpu->task->process_image}, {0}};
    strncpy(message.text, text, sizeof message.text - 1);
    write_note(REC_MESSAGE, 0, &message.note, sizeof message.note + strlen(message.text));
}

/* QEMU has stopped every vCPU between two blocks. */
static void mark_boundary(bool is_at_boundary)
{
    FOR_EACH_SIBLING(slot) {
        slot->ending = is_at_boundary ? END_AT_BOUNDARY : 0;
        slot->events.limit = NULL;
    }
}

static void on_exit_of_qemu(void)
{
    mark_boundary(true);
}

void end_qemu(void)
{
    mark_boundary(true);
    _exit(0);
}

static void subscribe(void)
{
    qemu_subscribe(plugin, &qemu, (struct qemu_events){.translate = on_system_translation,
                                                       .exit = on_exit_of_qemu});
}

static void after_reset(void)
{
    static bool has_traced;
    bool is_wanted = arena->system.wants_tracing && !arena->detached;
    has_traced |= is_tracing;
    is_on = is_wanted;
    is_wanted &= !arena->system.pretends;
    if (is_wanted != is_tracing) {
        period++;
        stream_open();
        if (is_wanted && has_traced) {
            write_stamp(0);
            write_event(REC_GAP, GAP_FOR_ALL, "", 0);
        }
        mark_boundary(!is_wanted);
        arena->system.is_tracing = is_tracing = is_wanted;
    }
    subscribe();
    is_resetting = false;
}

void follow_wish(void)
{
    bool is_wanted = LOAD(arena->system.wants_tracing) && !LOAD(arena->detached);
    if (arena->system.pretends && qemu.vcpus == 1)
        return; /* Only the turns of several vCPUs are disturbed, and translating again is slow. */
    if (is_wanted != is_on && !atomic_exchange(&is_resetting, true))
        qemu_plugin_reset(plugin, after_reset, NULL);
}

bool system_install(uint64_t id, const struct qemu_info *info, int feed)
{
    plugin = id, qemu = *info;
    machine = &arena->system.machine;
    kernel = &arena->system.kernel;
    arena->system.is_tracing = is_tracing = is_on = arena->system.wants_tracing;
    if (!watch_machine()) {
        fputs("emutrace: this QEMU hides its traps: use one that is linked dynamically\n", stderr);
        return false;
    }
    if (!open_guest_memory())
        arena->system.kernel.state = KERNEL_NONE;
    open_machine_values();
    set_feed(feed);
    subscribe();
    return true;
}
