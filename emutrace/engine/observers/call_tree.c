/* All stacks merged into one tree. Node 0 is its root, and a child comes after its parent. */
#include "engine/observer.h"

struct tree_node {
    uint64_t calls, total;
    struct tree_key {
        uint32_t parent, function;
    } key;
};

struct call_tree {
    size_t most_nodes;
    uint32_t word;          /* of a frame, for its node */
    VECTOR(uint32_t) roots; /* by process image */
    VECTOR(struct tree_node) nodes;
    row_index index;
};

/* A function that calls itself stays in its node. Once the tree is full, new paths end in one
 * NO_FUNCTION child, so the totals above them stay right. */
static uint32_t child_of(struct call_tree *self, uint32_t parent, uint32_t function)
{
    if (UNLIKELY(!self->nodes.count))
        PUSH(self->nodes) = (struct tree_node){.key.parent = UINT32_MAX};
    uint32_t above = self->nodes.items[parent].key.function;
    if (parent && (above == function || above == NO_FUNCTION))
        return parent;
    struct tree_key key = {parent, function};
    uint32_t *slot = SLOT_OF(self->index, self->nodes, key);
    if (UNLIKELY(!*slot)) {
        if (self->nodes.count >= self->most_nodes) {
            key.function = NO_FUNCTION;
            slot = SLOT_OF(self->index, self->nodes, key);
        }
        if (!*slot) {
            PUSH(self->nodes) = (struct tree_node){.key = key};
            *slot = self->nodes.count;
        }
    }
    return *slot - 1;
}

static void on_enter(void *state, struct engine *engine, struct thread *thread, struct frame *frame)
{
    struct call_tree *self = state;
    uint32_t image = thread->context->state.process_image;
    uint32_t parent = caller_of(thread, frame)    ? frame[-1].words[self->word]
                      : image < self->roots.count ? self->roots.items[image]
                                                  : 0;
    uint32_t node = frame->words[self->word] = child_of(self, parent, frame->function);
    self->nodes.items[node].calls += !!(frame->flags & FRAME_CALLED);
}

static void on_leave(void *state, struct engine *engine, struct thread *thread,
                     const struct frame *frame, uint64_t instructions)
{
    struct call_tree *self = state;
    uint32_t node = frame->words[self->word];
    if (!caller_of(thread, frame) || frame[-1].words[self->word] != node)
        self->nodes.items[node].total += instructions;
}

OBSERVER(call_tree, .on_enter = on_enter, .on_leave = on_leave)

/* Hangs a process image's stacks under a child of the root, which has `label` for its function. */
API uint32_t call_tree_add_root(struct call_tree *self, uint32_t process_image, uint32_t label)
{
    uint32_t node = child_of(self, 0, label);
    return AT(self->roots, process_image) = node;
}
