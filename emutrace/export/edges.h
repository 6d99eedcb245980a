/* Puts the begins and ends of one track's slices in the order in which they happened. */
#pragma once

#include "engine/observers/slices.h"

enum { EDGE_ENDS = 1 }; /* An edge is twice its slice's index, plus this for an end. */

/* `edges` needs room for two a slice. Returns how many it got. */
API size_t order_edges(const struct slice *slices, size_t count, uint32_t *edges);
