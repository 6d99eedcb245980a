/* Exceptions, interrupts and syscalls in a whole machine, and the frames of privileged code.
 *
 * A trap nests under what it interrupted, beneath a frame that stands in for it. Privileged code
 * moves its stack pointer between several stacks without leaving its frames, so there the return
 * addresses decide. */
#include "rules.h"

enum { SEARCH_DEPTH = 64, UNTRACED_STACK = 1 << 20 };

static struct frame *push_stand_in(struct engine *engine, struct thread *thread, uint32_t function,
                                   uint64_t sp)
{
    struct frame *frame =
        push_base_frame(engine, thread, function, NO_REGION, 0, function != STAND_IN_UNTRACED, sp);
    thread->state.pending = (struct pending){.from.block = NO_BLOCK};
    return frame;
}

void forget_callers(struct engine *engine, struct thread *thread)
{
    unwind(engine, thread, 0);
    thread->context->interruptions.count = 0;
    push_stand_in(engine, thread, STAND_IN_UNTRACED, 0);
}

/* How far up the unseen frames reach is not known. */
void push_orphan(struct engine *engine, struct thread *thread, const struct block *block)
{
    uint64_t sp = thread->state.sp + UNTRACED_STACK;
    if (thread->state.in_user)
        context_set_high(engine, thread->context, top_frame(thread)->sp = sp);
    push_base_frame(engine, thread, block->function, block->region, 0, block->flags & BLOCK_ENTRY,
                    sp);
}

void abandon_frames(struct engine *engine, struct thread *thread)
{
    if (thread->state.in_syscall)
        end_syscall(engine, thread, NULL);
    unwind(engine, thread, 0);
    thread->context->interruptions.count = thread->state.in_syscall = 0;
    thread->state.pending = (struct pending){.from = thread->state.pending.from};
}

void on_trap(struct engine *engine, struct thread *thread, struct place place, enum trap_kind kind)
{
    struct thread_state *state = &thread->state;
    struct context *context = thread->context;
    state->sp = place.sp;
    retire_block(engine, thread);
    if (kind == TRAP_RESET) {
        abandon_frames(engine, thread);
        state->pending.from = (struct position){NO_BLOCK, 0};
        state->in_user = state->has_seen_kernel = false;
        return;
    }
    finish_return(engine, thread, place);
    if (kind == TRAP_SYSCALL && !state->in_syscall)
        kind = TRAP_EXCEPTION;
    PUSH(context->interruptions) = (struct interruption){
        state->pending, place, context->frames.count, .trap = 1 + kind, .in_user = state->in_user};
    state->in_user = false;
    if (kind == TRAP_SYSCALL) {
        uint32_t number = state->syscall.number, twin = number >> NARROW_NUMBER_BITS;
        uint32_t function = STAND_IN_SYSCALLS + MIN(twin ? twin - 1 : number, NAMED_SYSCALLS);
        push_stand_in(engine, thread, function, place.sp)->start = state->syscall_start;
    } else {
        push_stand_in(engine, thread,
                      kind == TRAP_INTERRUPT ? STAND_IN_INTERRUPT : STAND_IN_EXCEPTION, place.sp);
    }
}

struct interruption *trap_from_user(struct engine *engine, const struct context *context)
{
    struct interruption *found = NULL;
    for (size_t i = context->interruptions.count; i-- > 0 && context->interruptions.items[i].trap;)
        found = &context->interruptions.items[i];
    spend(engine, found ? &LAST(context->interruptions) - found : 0);
    return found;
}

static void end_trap(struct engine *engine, struct thread *thread, const struct interruption *trap)
{
    struct context *context = thread->context;
    struct interruption ended = *trap;
    size_t outer = trap - context->interruptions.items;
    if (ended.depth < context->frames.count)
        unwind(engine, thread, ended.depth);
    context->interruptions.count = MIN(context->interruptions.count, outer);
    thread->state.pending = ended.pending;
    thread->state.pause_place = ended.place;
    thread->state.sp = ended.place.sp;
}

void end_syscall(struct engine *engine, struct thread *thread, const int64_t *result)
{
    struct context *context = thread->context;
    const struct interruption *trap = trap_from_user(engine, context);
    if (trap && trap->trap == 1 + TRAP_SYSCALL && trap->depth < context->frames.count)
        context->frames.items[trap->depth].flags |= FRAME_SYSCALL;
    if (trap)
        end_trap(engine, thread, trap);
    NOTIFY(on_syscall, thread, result);
}

static void resume_in_user(struct engine *engine, struct thread *thread, struct resume resume,
                           bool from_syscall)
{
    struct thread_state *state = &thread->state;
    struct context *context = thread->context;
    const struct interruption *trap = trap_from_user(engine, context);
    bool is_untraced =
        context->frames.count && context->frames.items->function == STAND_IN_UNTRACED;
    state->in_user = true;
    if (!trap || !(trap->in_user || trap->depth == 0)) { /* It has no frames there that we saw. */
        unwind(engine, thread, is_untraced);
        context->interruptions.count = state->in_syscall = 0;
        state->pending = (struct pending){.from.block = NO_BLOCK};
        state->sp = resume.place.sp;
        return;
    }
    int64_t result = resume.result;
    if (state->in_syscall)
        end_syscall(engine, thread, from_syscall ? &result : NULL);
    else
        end_trap(engine, thread, trap);
    state->in_syscall = IN_NO_SYSCALL;
    if (from_syscall && result == RESULT_SIGRETURN)
        on_sigreturn(engine, thread);
    else
        state->pause = PAUSED;
    go_on(engine, thread, resume.place.sp, resume.signal);
}

void on_resume(struct engine *engine, struct thread *thread, struct resume resume, unsigned detail)
{
    struct thread_state *state = &thread->state;
    struct context *context = thread->context;
    retire_block(engine, thread);
    if (detail & RESUME_IN_USER)
        return resume_in_user(engine, thread, resume, detail & RESUME_FROM_SYSCALL);

    const struct interruption *trap =
        context->interruptions.count ? &LAST(context->interruptions) : NULL;
    struct position from = state->pending.from;
    if (from.block != NO_BLOCK && resume.place.pc == return_address_of(engine, from)) {
        /* x86 returns to the next instruction to serialize, or to unmask NMIs. */
    } else if (!trap || !trap->trap) {
        state->pending.exit = from.block == NO_BLOCK ? EXIT_PLAIN : EXIT_JUMP;
    } else if (trap->in_user) { /* Firmware passes a program's fault on to the kernel. */
        unwind(engine, thread, MIN(context->frames.count, (size_t)trap->depth + 1));
        state->pending = (struct pending){.from.block = NO_BLOCK};
    } else {
        end_trap(engine, thread, trap);
        if (resume.place.sp != state->sp && !state->has_seen_kernel)
            forget_callers(engine, thread); /* A system that we don't know has switched tasks. */
    }
    state->in_user = false;
    state->sp = resume.place.sp;
}

/* The depth of the frame that returns to this block, or whose caller a longjmp leads to. */
static size_t frame_left_by(struct engine *engine, const struct thread *thread,
                            const struct block *block)
{
    const struct frame *frames = thread->context->frames.items;
    size_t count = thread->context->frames.count, lowest = count - MIN(count - 1, SEARCH_DEPTH);
    for (size_t depth = count; depth-- > lowest;)
        if (frames[depth].return_address == block->address)
            return depth;
    if (block->flags & BLOCK_ENTRY || !thread->state.pending.moved)
        return count;
    for (size_t depth = count; depth-- > 1; spend(engine, 1))
        if (frames[depth].sp == thread->state.sp && frames[depth].return_address &&
            runs_in(&frames[depth - 1], block))
            return depth;
    return count;
}

static void leave_privileged_frames(struct engine *engine, struct thread *thread,
                                    const struct block *block)
{
    const struct pending *pending = &thread->state.pending;
    size_t count = thread->context->frames.count, depth = frame_left_by(engine, thread, block);
    struct frame *top = top_frame(thread);
    if (depth < count)
        return unwind(engine, thread, depth);
    /* A function may call into itself to steer the branch predictor, and return from there. */
    if (pending->exit != EXIT_RETURN || !top->return_address || block->flags & BLOCK_ENTRY ||
        (runs_in(top, block) && !(block->flags & BLOCK_UNBOUNDED)) || count < 2)
        return;
    pop_frame(engine, thread);
    if (!runs_in(top_frame(thread), block) && !is_stand_in(thread, top_frame(thread)))
        mark_guess(engine, top_frame(thread));
}

void land_privileged(struct engine *engine, struct thread *thread, const struct block *block)
{
    struct thread_state *state = &thread->state;
    const struct pending *pending = &state->pending;
    if (block->flags & BLOCK_KERNEL && !state->has_seen_kernel) {
        state->has_seen_kernel = true;
        unwind(engine, thread, 0); /* The firmware and the loader are not coming back. */
    }
    bool is_entry = block->flags & BLOCK_ENTRY;
    if (!thread->context->frames.count || is_stand_in(thread, top_frame(thread))) {
        push_base_frame(engine, thread, block->function, block->region, 0, is_entry, state->sp);
    } else if (pending->exit == EXIT_CALL) {
        if (block->region != top_frame(thread)->region ||
            (is_call_target(block) && block->address != return_address_of(engine, pending->from)))
            push_call(engine, thread, block);
    } else {
        if (pending->exit != EXIT_PLAIN || pending->through_stub)
            leave_privileged_frames(engine, thread, block);
        struct frame *top = top_frame(thread);
        if (is_stand_in(thread, top))
            push_base_frame(engine, thread, block->function, block->region, 0, false, state->sp);
        else if (!runs_in(top, block))
            replace_frame(engine, thread, block->function, block->region, is_entry);
        else
            top->region = block->region;
    }
    if (state->opens_probe)
        top_frame(thread)->flags |= FRAME_PROBED;
    state->opens_probe = false;
}
