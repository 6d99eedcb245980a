/* A program may stop its recording and start it again. The engine that follows the run never stops,
 * so it can put its state into the events where they go on, and the stacks stay whole. */
#include "frames.h"

/* False if the record has nothing to do with that. */
bool on_pause_record(struct engine *engine, const uint32_t *record)
{
    if (HEADER_KIND(*record) == REC_DATA && HEADER_DETAIL(*record) == DATA_OF_STATE) {
        size_t room = 4 * (HEADER_WORDS(*record) - 1);
        EXTEND(engine->spliced_state, record + 2, MIN(record[1], room));
    } else if (*record == HEADER(REC_GAP, GAP_RESTORES, 0)) {
        engine->totals.gaps++;
        close_everything(engine, ENDED_BY_GAP);
        engine_restore(engine, engine->spliced_state.items, engine->spliced_state.count,
                       UINT64_MAX);
        engine->spliced_state.count = 0;
    } else {
        return is_request(*record);
    }
    return true;
}
