/* What the engine gives out besides counts: call trees, stacks, syscalls and open slices. */
#include "frames.h"

static uint32_t *tree_bucket(const struct engine *engine, uint32_t parent, uint32_t function)
{
    size_t mask = engine->node_index.count - 1;
    size_t at = ((uint64_t)parent << 32 | function) * 0x9e3779b97f4a7c15ull >> 32;
    for (;; at++) {
        uint32_t *bucket = &engine->node_index.items[at & mask];
        const struct node *node = &engine->nodes.items[*bucket];
        if (!*bucket || (node->parent == parent && node->function == function))
            return bucket;
    }
}

static void grow_tree_index(struct engine *engine)
{
    size_t size = MAX(1024, 2 * engine->node_index.count);
    engine->node_index.count = 0;
    GROW_TO(engine->node_index, size);
    for (uint32_t id = 1; id < engine->nodes.count; id++)
        *tree_bucket(engine, engine->nodes.items[id].parent, engine->nodes.items[id].function) = id;
}

static uint32_t add_node(struct engine *engine, uint32_t *bucket, uint32_t parent,
                         uint32_t function)
{
    *bucket = engine->nodes.count;
    PUSH(engine->nodes) = (struct node){0, 0, parent, function};
    return *bucket;
}

/* Node 0 is the root. A function that calls itself stays in its node. Once the tree is full, new
 * paths end in one NO_FUNCTION child, so the totals above them stay right. */
uint32_t tree_child(struct engine *engine, uint32_t parent, uint32_t function)
{
    uint32_t above = engine->nodes.items[parent].function;
    if (parent && (above == function || above == NO_FUNCTION))
        return parent;
    if (2 * engine->nodes.count >= engine->node_index.count)
        grow_tree_index(engine);
    uint32_t *bucket = tree_bucket(engine, parent, function);
    if (!*bucket && engine->nodes.count >= engine->options.tree_nodes) {
        engine->totals.tree_is_cut = true;
        bucket = tree_bucket(engine, parent, function = NO_FUNCTION);
    }
    return *bucket ? *bucket : add_node(engine, bucket, parent, function);
}

void describe_stack(const struct thread *thread, struct stack_entry *entries)
{
    const struct frame *frames = thread->context->frames.items;
    for (size_t i = 0, count = thread->context->frames.count; i < count; i++)
        entries[i] = (struct stack_entry){
            i + 1 < count ? frames[i + 1].caller : thread->state.pending.from, frames[i].function,
            frames[i].flags & FRAME_LASTING, frames[i].signal};
}

#define APPEND_STACK(vector, thread)                          \
    do {                                                      \
        RESERVE(vector, (thread)->context->frames.count);     \
        describe_stack(thread, (vector).items + (vector).count); \
        (vector).count += (thread)->context->frames.count;    \
    } while (0)

/* A short syscall is still worth showing, but only under its true callers. */
static bool pin_callers(struct engine *engine, struct context *context, size_t depth)
{
    size_t first = depth;
    while (first > 0 && !(context->frames.items[first - 1].flags & FRAME_PINNED))
        first--;
    spend(engine, depth - first);
    if (engine->options.pins <= depth - first)
        return false;
    engine->options.pins -= depth - first + 1;
    while (first < depth)
        context->frames.items[first++].flags |= FRAME_PINNED;
    return true;
}

static void output_syscall_slice(struct engine *engine, struct thread *thread, unsigned flags)
{
    const struct thread_state *state = &thread->state;
    struct context *context = thread->context;
    size_t depth = MIN(context->frames.count, engine->options.fold_depth + 1);
    flags |= FRAME_SYSCALL | (pin_callers(engine, context, depth) ? FRAME_PINNED : 0);
    output_slice(engine, (struct slice){state->syscall_start, state->clock, 0, 0,
                                        state->syscall.number, context->state.id, depth, flags, 0});
}

/* If the syscall's own slice takes the place of a trap's frame, gives that frame's flags. */
static unsigned end_syscalls_trap(struct engine *engine, struct thread *thread)
{
    struct context *context = thread->context;
    const struct interruption *trap = trap_from_user(engine, context);
    unsigned flags = 0;
    if (trap && trap->trap == 1 + TRAP_SYSCALL && trap->depth < context->frames.count)
        flags = context->frames.items[trap->depth].flags |= FRAME_SYSCALL;
    if (trap)
        end_trap(engine, thread, trap);
    return flags;
}

void output_syscall(struct engine *engine, struct thread *thread, const int64_t *result)
{
    const struct thread_state *state = &thread->state;
    unsigned was_begun = end_syscalls_trap(engine, thread) & FRAME_BEGUN;
    uint64_t start = state->syscall_start, end = state->clock, serial = engine->totals.slices;
    if (!clip(&engine->options, &start, &end) && !was_begun)
        return;
    if (engine->options.slices)
        output_syscall_slice(engine, thread, was_begun);
    if (!engine->options.syscalls)
        return;
    struct syscall *syscall = &PUSH(engine->syscalls);
    *syscall = (struct syscall){
        .serial = serial, .start = state->syscall_start, .end = state->clock,
        .result = result ? *result : 0, .number = state->syscall.number,
        .has_returned = result != NULL,
        .process_image = state->task.process_image, .pid = state->task.pid, .tid = state->task.tid,
        .data = engine->syscall_data.count, .data_words = thread->syscall_data.count,
        .stack = engine->syscall_stacks.count,
        .fibre = thread->context->state.is_fibre ? thread->context->state.id : 0};
    memcpy(syscall->arguments, state->syscall.arguments, sizeof syscall->arguments);
    EXTEND(engine->syscall_data, thread->syscall_data.items, thread->syscall_data.count);
    if (engine->options.syscall_stacks) {
        syscall->stack_depth = thread->context->frames.count;
        APPEND_STACK(engine->syscall_stacks, thread);
    }
}

void output_thread_end(struct engine *engine, struct thread *thread, enum ending ending)
{
    const struct thread_state *state = &thread->state;
    PUSH(engine->thread_ends) = (struct thread_end){
        thread->start, state->clock, thread_instructions(thread), hash_result(thread->hash),
        state->task.process_image, state->task.pid, state->task.tid, ending,
        state->in_syscall ? state->syscall.number : UINT32_MAX, engine->thread_stacks.count,
        thread->context->frames.count, state->cpu};
    if (engine->options.thread_stacks)
        APPEND_STACK(engine->thread_stacks, thread);
    if (engine->sync_points.count)
        PUSH(engine->ways) = way_result(thread);
}

/* Gives out the starts of the frames that are still open, so that a stream of slices can be
 * written without waiting for their ends. */
API void engine_begin_open_slices(struct engine *engine)
{
    FOR_EACH(each, engine->contexts) {
        struct context *context = *each;
        uint64_t now = context->runner ? context->runner->state.clock : context->state.left_at;
        size_t depth = MIN(context->frames.count, engine->options.fold_depth + 1);
        while (context->state.tid != UNCLAIMED && !context->state.is_dormant && depth-- > 0) {
            struct frame *frame = &context->frames.items[depth];
            if (frame->flags & FRAME_BEGUN)
                break;
            spend(engine, 1);
            if (output_frame(engine, context, depth, now, 0, FRAME_UNFINISHED))
                frame->flags |= FRAME_BEGUN;
        }
    }
}
