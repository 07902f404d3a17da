import signal
import threading

import pytest

from pipeline.common.threads import in_parallel, ordered_map


def test_results_keep_the_order_of_the_items():
    assert in_parallel(str, range(1000)) == list(map(str, range(1000)))
    assert in_parallel(str, []) == []


def test_after_a_failure_nothing_starts_and_the_earliest_error_is_raised():
    started = []

    def fail(number):
        started.append(number)
        raise ValueError(number)

    with pytest.raises(ValueError, match=r"^0$"):
        in_parallel(fail, range(1000))
    assert len(started) <= 8


def test_ctrl_c_does_not_wait_for_a_request_that_hangs():
    answered, ended = threading.Event(), []

    def hang(number):
        if number == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        answered.wait(30)
        ended.append(number)

    with pytest.raises(KeyboardInterrupt):
        in_parallel(hang, range(1000))
    assert not ended
    answered.set()


@pytest.mark.parametrize(("weight", "most_ahead"), [(0.1, 6), (1, 6), (2, 3), (9, 1)])
def test_results_keep_their_order_and_heavy_items_are_not_read_far_ahead(weight, most_ahead):
    taken = []
    items = (taken.append(number) or number for number in range(30))
    seen = [(result, len(taken) - result) for result in ordered_map(int, items, 4, lambda _: weight)]
    assert [result for result, _ in seen] == list(range(30))
    assert max(ahead for _, ahead in seen) == most_ahead
