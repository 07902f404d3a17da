"""The library's thread limit belongs to the whole process, which runs share with their caller."""

from contextlib import ExitStack

import pytest
import tokenizers as library

from pipeline.tokenization.load import thread_limit_restored
from tests.tokenization.test_encoders import prepared


@pytest.mark.skipif(not hasattr(library, "set_max_threads"), reason="only tokenizers 1.x has a limit")
def test_the_limit_comes_back_when_the_last_of_two_overlapping_runs_ends(tokenizers):
    library.set_max_threads(3)
    with ExitStack() as first, ExitStack() as second:
        for run in (first, second):
            run.enter_context(thread_limit_restored())
            prepared(tokenizers["bpe"])
        first.close()
        assert library.get_max_threads() == 1
    assert library.get_max_threads() == 3
