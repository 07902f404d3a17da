import pytest

from pipeline.common import errors
from pipeline.common.errors import (
    BadRecord,
    DataError,
    EngineMismatch,
    PipelineError,
    Problem,
    SettingsError,
    UnplacedError,
    from_wire,
    run_failures_explained,
    to_wire,
)


def test_running_out_of_memory_is_explained():
    with pytest.raises(PipelineError, match=r"(?s)memory ran out.*--processes"), run_failures_explained():
        bytearray(1 << 60)


class DamagedPage(DataError):
    def __init__(self, page):
        super().__init__(f"page {page} is damaged", "Restore it.")
        self.page = page


@pytest.mark.parametrize(
    "error",
    [
        PipelineError("it broke"),
        SettingsError.of([Problem("one", "Fix it."), Problem("two")]),
        DataError("not UTF-8", "Pass --input_encoding.", names_input_flags=True),
        UnplacedError("wrong", "Fix it."),
        EngineMismatch("other ids", "Report it."),
        BadRecord("not text", found="the number 7"),
        DamagedPage(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_keeps_its_class_and_fields_between_processes(error):
    received = from_wire(f"RuntimeError({to_wire(error)!r}) [while running 'Tokenize']")
    assert (type(received), vars(received), str(received)) == (type(error), vars(error), str(error))


def test_an_error_of_a_class_that_was_not_imported_arrives_as_its_base(monkeypatch):
    monkeypatch.delitem(errors._ERROR_CLASSES, "DamagedPage")
    assert type(from_wire(to_wire(DamagedPage(3)))) is DataError


def test_a_bad_record_that_ends_the_run_gets_its_place_and_a_full_stop():
    assert str(BadRecord("too long", "Split it").at("a.csv, line 3")) == "a.csv, line 3: too long\n  Split it."
