import pytest

from pipeline.common.errors import PipelineError, run_failures_explained


def test_running_out_of_memory_is_explained():
    with pytest.raises(PipelineError, match=r"(?s)memory ran out.*--processes"), run_failures_explained():
        bytearray(1 << 60)
