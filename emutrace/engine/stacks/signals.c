/* Evidence of the stack pointer, and the interruptions that it reveals.
 *
 * QEMU pauses a thread to look for signals. If the stack pointer differs when the thread goes on,
 * a handler has started. The transfer that was pending waits until the handler is done. */
#include "rules.h"

void set_stack_pointer(struct thread *thread, uint64_t sp)
{
    if (sp != thread->state.sp) {
        thread->sp_before = thread->state.sp;
        thread->sp_was_off = true;
        thread->state.sp = sp;
    }
}

void note_move(struct thread *thread, unsigned how, uint64_t sp_before)
{
    struct pending *pending = &thread->state.pending;
    if (!pending->moved)
        pending->sp_before = sp_before;
    pending->moved |= how;
}

/* A function that has returned is not what the signal interrupts. */
void finish_return(struct engine *engine, struct thread *thread, struct place place)
{
    struct pending *pending = &thread->state.pending;
    if (pending->exit != EXIT_RETURN || thread->context->frames.count < 2 ||
        pending->moved & (STACK_PRINTED | STACK_SAVED)) /* It may lead to another fibre's twin. */
        return;
    const struct frame *top = top_frame(thread);
    if (top->return_address == place.pc && top->sp == place.sp) {
        *pending = (struct pending){.from = top->caller};
        pop_frame(engine, thread);
    }
}

void go_on(struct engine *engine, struct thread *thread, uint64_t sp, uint32_t signal)
{
    struct thread_state *state = &thread->state;
    if (state->pause != RUNNING && sp != state->pause_place.sp) {
        finish_return(engine, thread, state->pause_place);
        PUSH(thread->context->interruptions) =
            (struct interruption){state->pending, state->pause_place, NO_FRAME,
                                  .signal = signal <= MAX_SIGNAL ? signal : 0};
        state->pending = (struct pending){.exit = EXIT_SIGNAL, .from = state->pending.from,
                                          .after_sigreturn = state->pause == RETURNED_FROM_SIGNAL};
    }
    state->pause = RUNNING;
    state->sp = sp;
}

void on_pause(struct engine *engine, struct thread *thread, struct place place)
{
    if (thread->state.pause == RETURNED_FROM_SIGNAL)
        go_on(engine, thread, place.sp, 0);
    thread->state.pause = PAUSED;
    thread->state.pause_place = place;
    /* On a fault QEMU also passes here before it has wound the registers back; REC_LEFT follows. */
}

void on_stack(struct engine *engine, struct thread *thread, struct stack stack, unsigned reasons)
{
    struct thread_state *state = &thread->state;
    set_stack_pointer(thread, state->pause == RUNNING ? stack.sp : state->pause_place.sp);
    retire_block(engine, thread);
    unsigned moved = reasons & (STACK_ADJUSTED | STACK_SWITCHED);
    if (moved & STACK_SWITCHED && !is_privileged(thread))
        state->owner = stack.owner;
    if (moved && thread->sp_was_off) {
        note_move(thread, moved, thread->sp_before);
        /* The block that made the syscall was known to move it, so that was no surprise. */
        engine->totals.stack_corrections -= thread->was_corrected;
    }
    thread->sp_was_off = thread->was_corrected = false;
    if (reasons & STACK_RESUMED)
        go_on(engine, thread, stack.sp, stack.signal);
}

static void end_interruption(struct engine *engine, struct thread *thread)
{
    struct context *context = thread->context;
    struct interruption interruption = LAST(context->interruptions);
    context->interruptions.count--;
    if (interruption.depth != NO_FRAME)
        unwind(engine, thread, interruption.depth);
    thread->state.pending = interruption.pending;
    thread->state.pause_place = interruption.place;
}

void on_sigreturn(struct engine *engine, struct thread *thread)
{
    struct thread_state *state = &thread->state;
    if (thread->context->interruptions.count) {
        end_interruption(engine, thread);
        state->pause = RETURNED_FROM_SIGNAL;
        state->sp = state->pause_place.sp;
    } else {
        /* No handler of ours: the program uses sigreturn as a jump. */
        state->pending.exit = EXIT_JUMP;
        note_move(thread, state->has_registers ? STACK_SWITCHED : 0, state->sp);
    }
}

/* A handler may edit the state that it returns to. If that makes a call, as Go does to preempt a
 * goroutine, the call ends at the interrupted place. Otherwise it was a jump. */
bool end_injected_call(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct context *context = thread->context;
    struct thread_state *state = &thread->state;
    if (LIKELY(!context->interruptions.count))
        return false;
    const struct interruption *last = &LAST(context->interruptions);
    if (state->pending.exit == EXIT_SIGNAL) {
        if (!state->pending.after_sigreturn || is_call_target(block))
            return false;
        end_interruption(engine, thread);
        state->pending.exit = EXIT_JUMP;
        note_move(thread, STACK_SWITCHED, state->pause_place.sp);
        return true;
    }
    bool is_back = (state->pending.exit == EXIT_RETURN || state->pending.exit == EXIT_JUMP) &&
                   last->depth == context->frames.count - 1 && state->sp == last->place.sp;
    if (is_back)
        end_interruption(engine, thread);
    return is_back;
}
