from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from emutrace.base.intervals import NO_LIMIT, IntervalMap, interval_at

ADDRESSES = st.integers(0, 20)


@given(
    st.lists(st.tuples(ADDRESSES, ADDRESSES, st.sampled_from([None, 0, 1]))), ADDRESSES, ADDRESSES
)
def test_a_map_answers_as_a_list_of_every_address_would(changes, low, high):
    intervals, cells = IntervalMap(changes), [None] * 21
    intervals.copy().put(0, 21, 2)
    for start, end, value in changes:
        cells[start:end] = [value] * (end - start)

    def runs(addresses):
        groups = (list(run) for _, run in groupby(addresses, cells.__getitem__))
        return [(run[0], run[-1] + 1, cells[run[0]]) for run in groups]

    assert list(intervals.within(low, high)) == [
        run for run in runs(range(low, high)) if run[2] is not None
    ]
    for start, end, value in runs(range(21)):
        for address in range(start, end):
            assert intervals.at(address) == value
            assert intervals.around(address) == (start, NO_LIMIT if end == 21 else end, value)


def test_a_row_of_a_table_reaches_up_to_the_next():
    found = [interval_at([4, 8, 8], address) for address in (3, 4, 8)]
    assert found == [(-1, 0, 4), (0, 4, 8), (2, 8, NO_LIMIT)]
