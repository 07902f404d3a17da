import pytest

from pipeline.common.threads import ordered_map


@pytest.mark.parametrize(("weight", "most_ahead"), [(0.1, 6), (1, 6), (2, 3), (9, 1)])
def test_results_keep_their_order_and_heavy_items_are_not_read_far_ahead(weight, most_ahead):
    taken = []
    items = (taken.append(number) or number for number in range(30))
    seen = [(result, len(taken) - result) for result in ordered_map(int, items, 4, lambda _: weight)]
    assert [result for result, _ in seen] == list(range(30))
    assert max(ahead for _, ahead in seen) == most_ahead
