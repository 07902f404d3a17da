import pytest

from pipeline import DataError, SettingsError
from pipeline.common.sizes import Sizes
from tests.support import random_documents

WHOLE = {"packing": "none"}


def test_each_type_is_copied(make):
    fields = {"id": "17", "n": -3, "ok": True, "w": 1, "ids": [], "meta": {"tags": ["a", "b\0"]}}
    records = [{"text": "one", **fields}, {"text": "two", **fields, "w": 0.5, "ids": [2**63 - 1]}]
    first, second = make(records, keep_fields=["id", "n", "ok", "w", "ids", "meta.tags"], **WHOLE).records()
    del first["text"]
    assert first == {"id": [b"17"], "n": [-3], "ok": [1], "w": [1.0], "ids": [], "meta.tags": [b"a", b"b\0"]}
    assert (second["w"], second["ids"]) == ([0.5], [2**63 - 1])


def test_a_csv_column_has_the_type_that_all_its_cells_spell(make, tmp_path):
    (tmp_path / "a.csv").write_text("text,n,zip,w,ok,note\none,1,10115,1,TRUE,\ntwo,-2,01067,0.5,false,x\n")
    second = make(tmp_path / "a.csv", keep_fields=["n", "zip", "w", "ok", "note"], **WHOLE).records()[1]
    del second["text"]
    assert second == {"n": [-2], "zip": [b"01067"], "w": [0.5], "ok": [0], "note": [b"x"]}


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "lm"},
        {"objective": "sft", "prompt_field": "title", "completion_field": "text", "on_too_long": "truncate"},
        {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title", "on_too_long": "truncate"},
        {"objective": "preference", "prompt_field": "title", "chosen_field": "text", "rejected_field": "worse"},
    ],
    ids=lambda settings: settings["objective"],
)
def test_fields_stay_with_their_documents_and_change_nothing_else(make, settings):
    records = [
        {"text": text, "title": text[:4], "worse": "No.", "id": n}
        for n, text in enumerate(random_documents(40, words=(1, 20)))
    ]
    settings = settings | WHOLE | ({} if settings["objective"] == "lm" else {"chunk_size": 40})
    by_id = {record.pop("id")[0]: record for record in make(records, keep_fields=["id"], **settings).records()}
    assert list(by_id.values()) == make(records, **settings).records()
    mixed = make(records, Sizes(bucket_bytes=2000), keep_fields=["id"], shuffle=True, repeat=2, **settings).records()
    assert len(mixed) == 2 * len(by_id) > 20
    assert all(by_id[record.pop("id")[0]] == record for record in mixed)


def test_a_whole_number_that_float32_would_change_is_refused(make):
    records = [{"text": "a", "id": 123456789.0, "w": 0.1}, {"text": "b", "id": 5.0, "w": float(2**30)}]
    with pytest.raises(DataError, match=r'line 1: field "id" does not fit float32; found the number 123456789'):
        make(records, keep_fields=["id", "w"], **WHOLE)
    assert make(records, keep_fields=["w"], **WHOLE).records()[1]["w"] == [2**30]


def test_kto_rows_are_accepted_once_their_label_is_kept(make):
    records = [{"prompt": "Hi", "completion": reply, "label": label} for reply, label in (("Yo", True), ("No", False))]
    with pytest.raises(DataError, match="--packing none --keep_fields label"):
        make(records, objective="sft")
    dataset = make(records, objective="sft", keep_fields=["label"], **WHOLE)
    assert [record["label"] for record in dataset.records()] == [[1], [0]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"id": "a"}, 'which have integers; found the text "a"'),
        ({"id": None}, "found null"),
        ({"id": [1]}, "found a list"),
        ({"id": {"a": 1}}, "is not text, a number or a list"),
        ({"id": 2**63}, "does not fit int64"),
        ({"idd": 1}, "(?s:.*)Did you mean idd"),
    ],
)
def test_a_field_of_another_type_is_a_bad_record(make, second, message):
    with pytest.raises(DataError, match=f"line 2: .*{message}"):
        make([{"text": "a", "id": 1}, {"text": "b", **second}], keep_fields=["id"], **WHOLE)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "Pass --packing none"), ({"objective": "mlm"}, "does not apply"), (WHOLE, "also a feature")],
)
def test_settings_that_cannot_work(make, settings, message):
    with pytest.raises(SettingsError, match=message):
        make(["a"], keep_fields=["text"], **settings)
