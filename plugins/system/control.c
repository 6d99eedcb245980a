/* Installs the plugin in a system emulator, and turns tracing on and off. */
#include "system.h"

THREAD_LOCAL struct vcpu_thread here;
const struct kernel *kernel;
bool is_tracing;
uint32_t period = 1;

static atomic_bool is_resetting;
static bool is_on; /* tracing, or pretending to */

void write_message(const char *text)
{
    write_text_note(REC_MESSAGE, 0, here.vcpu->task->process_image, text, strlen(text));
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

static void after_reset(void)
{
    static bool has_traced;
    bool is_wanted = arena->system.wants_tracing && !arena->detached;
    has_traced |= is_tracing;
    is_on = is_wanted;
    is_wanted &= !arena->system.pretends;
    if (is_wanted != is_tracing) {
        period++;
        note_start_of_tracing();
        stream_open();
        if (is_wanted && has_traced) {
            write_stamp(0);
            write_event(REC_GAP, GAP_FOR_ALL, "", 0);
        }
        mark_boundary(!is_wanted);
        arena->system.is_tracing = is_tracing = is_wanted;
    }
    is_resetting = false;
}

void follow_wish(void)
{
    bool is_wanted = LOAD(arena->system.wants_tracing) && !LOAD(arena->detached);
    if (arena->system.pretends && qemu.vcpus == 1)
        return; /* Only the turns of several vCPUs are disturbed, and translating again is slow. */
    if (is_wanted != is_on && !atomic_exchange(&is_resetting, true))
        translate_again(after_reset);
}

static void after_counted_traps(void)
{
    after_traps();
    write_icount_after_trap();
}

/* The controller sends SIGURG only to interrupt a wait of QEMU's main thread. */
static void on_wake(UNUSED int signal)
{
}

void install_in_machine(void)
{
    sigaction(SIGURG, &(struct sigaction){.sa_handler = on_wake, .sa_flags = SA_RESTART}, NULL);
    static const struct qemu_events wanted = {
        .translate = on_system_translation, .exit = on_exit_of_qemu,
        .block_left = on_machine_block_left, .before_traps = before_traps,
        .after_traps = after_counted_traps};
    kernel = &arena->system.kernel;
    arena->system.is_tracing = is_tracing = is_on = arena->system.wants_tracing;
    if (!open_machine())
        arena->system.kernel.state = KERNEL_NONE;
    set_feed(plugin_number("feed=", -1));
    if (plugin_number("icount=", false))
        count_at_traps();
    if (plugin_number("confine=", -1) >= 0)
        confine_when_told(plugin_number("confine=", -1));
    subscribe(&wanted);
}
