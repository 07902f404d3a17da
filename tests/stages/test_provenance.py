"""NAME.documents/: its places are checked against the shards' tokens, and its sums against the manifest."""

import json
from collections import Counter

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import SettingsError
from pipeline.common.sizes import Sizes
from pipeline.stages.outcomes import OUTCOMES
from tests.saved_job import SavedJob
from tests.support import library_encoder, listing, random_documents, write_jsonl

TEXTS = random_documents(240, words=(1, 12))
RECORDS = [{"text": text, "name": f"d{number}"} for number, text in enumerate(TEXTS)]
PAIRS = [{"inputs": text, "targets": TEXTS[number - 1], "name": f"d{number}"} for number, text in enumerate(TEXTS)]
CHATS = [{"prompt": "say", "completion": text, "name": f"d{number}"} for number, text in enumerate(TEXTS)]
TINY = Sizes(
    min_range_bytes=2000,
    batch_characters=500,
    token_file_bytes=2000,
    bucket_bytes=12_000,
    sort_task_bytes=24_000,
    fan_out=4,
    source_list_records=8,
    packed_file_segments=30,
    packed_batch_tokens=300,
)
EVERYTHING = {"shuffle": True, "repeat": 1.5, "validation_fraction": 0.1, "max_tokens": 3001, "num_shards": 3}


def table_of(made):
    return pq.read_table(made.folder / "dataset.documents").to_pylist()


def check_sums(made, rows):
    documents = made.manifest["documents"]
    tokens = made.manifest["tokens"]
    assert [row["document"] for row in rows] == list(range(documents["read"]))
    statuses = Counter(row["status"] for row in rows)
    assert sum(statuses.pop(status, 0) for status in ("kept", "over_budget", "remainder")) == documents["kept"]
    assert statuses == +Counter(documents["skipped"])
    for reason in ("truncated", "over_budget", "remainder"):
        assert sum(row[f"tokens_{reason}"] for row in rows) == tokens["dropped_by_reason"].get(reason, 0)
    used_again = tokens["added_by_reason"].get("random_sentences", 0)
    assert sum(row["tokens"] for row in rows) == tokens["encoded"] + used_again - tokens["dropped"]
    assert all(bool(row["places"]) == (row["status"] == "kept") for row in rows)


def segments_of(made, rows):
    """Each place's row, feature and tokens. Places must not overlap."""
    records = {split: made.records(split) for split in made.manifest["splits"]}
    taken = set()
    for row in rows:
        for place in row["places"]:
            split, record, feature, start, stop, _ = place.values()
            positions = {(split, record, feature, position) for position in range(start, stop)}
            assert positions
            assert taken.isdisjoint(positions)
            taken |= positions
            tokens = records[split][record][feature][start:stop]
            assert len(tokens) == stop - start
            yield row, place, tokens


def is_inside(part, whole):
    return any(whole[start : start + len(part)] == part for start in range(len(whole)))


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({}, None),
        ({"remainder": "pad", "repeat": 0.5}, None),
        ({"remainder": "keep", "max_tokens": 1000}, None),
        (EVERYTHING, TINY),
        (EVERYTHING | {"shuffle": False, "shuffle_records": True}, None),
        (EVERYTHING | {"packing": "best_fit", "shuffle_records": True}, TINY),
        (EVERYTHING | {"packing": "none"}, None),
    ],
)
def test_places_hold_their_documents_tokens(make, tokenizers, settings, sizes):
    made = make(RECORDS, sizes, id_field="name", **settings)
    assert made.shards() == make(RECORDS, **settings).shards()
    rows = table_of(made)
    check_sums(made, rows)
    assert [(row["id"], row["line"]) for row in rows] == [(f"d{number}", number + 1) for number in range(len(TEXTS))]
    encode = library_encoder(tokenizers["bpe"])
    written = 0
    for row, _, tokens in segments_of(made, rows):
        assert is_inside(tokens, [*encode(TEXTS[row["document"]]), 0])
        written += len(tokens)
    assert written == made.manifest["tokens"]["written"]
    for row in rows:
        total = row["tokens"] + row["tokens_over_budget"] + row["tokens_remainder"]
        assert total / (len(encode(TEXTS[row["document"]])) + 1) in ((0,) if row["status"] == "not_sampled" else (1, 2))


@pytest.mark.parametrize("settings", [{"repeat": 20}, {"weights": 1, "max_tokens": 100_000}], ids=str)
def test_many_copies_are_shared_among_tasks_of_a_bounded_size(make, settings):
    bucket_bytes = 100_000
    made = make(RECORDS, Sizes(bucket_bytes=bucket_bytes), id_field="name", **settings)
    assert table_of(made) == table_of(make(made.manifest["inputs"][0]["path"], id_field="name", **settings))
    for file in made.folder.glob("dataset.documents/*.parquet"):
        places = sum(map(len, pq.read_table(file)["places"].to_pylist()))
        assert places * OUTCOMES.row.itemsize < 1.5 * bucket_bytes


@pytest.mark.parametrize("settings", [{}, {"packing": "best_fit"}, EVERYTHING, {"on_too_long": "skip"}])
def test_both_sides_of_truncated_pairs_have_places(make, tokenizers, settings):
    made = make(PAIRS, objective="seq2seq", target_length=12, provenance=True, **{"on_too_long": "truncate"} | settings)
    rows = table_of(made)
    check_sums(made, rows)
    assert any(row["tokens_truncated"] or row["status"] == "too_long" for row in rows)
    encode = library_encoder(tokenizers["bpe"])
    for row, place, tokens in segments_of(made, rows):
        limit = {"inputs": 16, "targets": 12}[place["feature"]]
        assert tokens == [*encode(PAIRS[row["document"]][place["feature"]])[: limit - 1], 0]
    assert sum(row["tokens"] for row in rows) == made.manifest["tokens"]["written"]


def test_packed_examples_have_places(make):
    settings = {"objective": "sft", "chunk_size": 32, "on_too_long": "truncate"}
    alone = make(CHATS, packing="none", **settings).texts()
    made = make(CHATS, provenance=True, shuffle=True, **settings)
    rows = table_of(made)
    check_sums(made, rows)
    assert [tokens for _, _, tokens in segments_of(made, rows)] == alone


def test_both_sides_of_a_preference_have_places(make):
    pairs = [{"prompt": "say", "chosen": text, "rejected": f"not {text}"} for text in TEXTS]
    made = make(pairs, objective="preference", chunk_size=32, on_too_long="truncate", provenance=True)
    rows = table_of(made)
    check_sums(made, rows)
    sides = [record[side] for record in made.records() for side in ("chosen", "rejected")]
    assert [tokens for _, _, tokens in segments_of(made, rows)] == sides


def test_sentence_pairs_have_places_between_their_special_tokens(make, tokenizers):
    made = make(RECORDS, encoder_path=tokenizers["wordpiece"], objective="mlm", provenance=True, shuffle_records=True)
    rows = table_of(made)
    check_sums(made, rows)
    records = made.records()
    encode = library_encoder(tokenizers["wordpiece"])
    for row, place, _ in segments_of(made, rows):
        record = records[place["record"]]
        masked = zip(record["masked_lm_positions"], record["masked_lm_ids"], record["masked_lm_weights"], strict=True)
        originals = {position: token for position, token, weight in masked if weight}
        tokens = [originals.get(at, record["input_ids"][at]) for at in range(place["start"], place["stop"])]
        assert is_inside(tokens, list(encode(TEXTS[row["document"]])))


def test_span_corruption_has_places_in_the_text_before_corruption(make, tokenizers):
    made = make(RECORDS, encoder_path=tokenizers["unigram"], objective="span_corruption", provenance=True)
    rows = table_of(made)
    check_sums(made, rows)
    encode = library_encoder(tokenizers["unigram"])
    separator = made.manifest["tokenizer"]["separator"]
    windows = {}
    for row in rows:
        tokens = iter([*encode(TEXTS[row["document"]]), *separator])
        for place in row["places"]:
            window = windows.setdefault(place["record"], [])
            assert len(window) == place["start"]
            window += [next(tokens) for _ in range(place["start"], place["stop"])]
    for number, record in enumerate(made.records()):
        assert Counter(windows[number]) <= Counter(record["inputs"] + record["targets"])


def test_each_skipped_document_has_its_reason_and_line(make, tmp_path):
    lines = [json.dumps(record) for record in RECORDS]
    lines[30] = ""
    lines[60] = "{broken"
    lines[90] = json.dumps({"text": " ", "name": "blank"})
    lines[120] = json.dumps({"text": "a", "name": 17})
    lines[200] = json.dumps({"text": TEXTS[100], "name": "copy"})
    path = tmp_path / "in.jsonl"
    path.write_text("\n".join(lines))
    made = make(path, TINY, id_field="name", dedupe=True, minimum_size=2, on_bad_record="skip", remainder="keep")
    rows = table_of(made)
    check_sums(made, rows)
    skipped = [(row["line"], row["id"], row["status"]) for row in rows if row["status"] != "kept"]
    assert skipped == [
        (61, None, "bad_record"),
        (91, "blank", "empty"),
        (121, "17", "too_short"),
        (201, "copy", "duplicate"),
    ]
    assert [rows[row["duplicate_of"]]["id"] for row in rows if row["duplicate_of"] is not None] == ["d100"]
    assert "no id for 1 document" in made.warnings


def test_a_filters_reason_is_a_status(make):
    made = make(RECORDS, id_field="name", where='name != "d5"', remainder="keep")
    rows = table_of(made)
    check_sums(made, rows)
    assert [(row["id"], row["status"]) for row in rows if row["status"] != "kept"] == [("d5", "where")]


def test_every_format_names_its_documents(make, tmp_path):
    folder = tmp_path / "in"
    write_jsonl(folder / "a.jsonl", [{"text": TEXTS[0], "meta": {"url": "lone \ud800"}}])
    pq.write_table(pa.table({"text": TEXTS[1:3], "meta": [{"url": "p1"}, {"url": "p2"}]}), folder / "b.parquet")
    (folder / "c.txt").write_text(" ".join(TEXTS))
    (tmp_path / "d.csv").write_text("key,text\n7,some more words\n")
    inputs = [pipeline.Input(str(folder), id_field="meta.url"), pipeline.Input(str(tmp_path / "d.csv"), id_field="key")]
    made = make(input_dir=inputs, sizes=Sizes(long_document_characters=500), remainder="keep")
    frame = pd.read_parquet(made.folder / "dataset.documents")
    assert list(frame.input) == [str(folder)] * 4 + [str(tmp_path / "d.csv")]
    rows = table_of(made)
    check_sums(made, rows)
    assert [(row["file"].rpartition("/")[2], row["counted_in"], row["line"], row["id"]) for row in rows] == [
        ("a.jsonl", "line", 1, "lone \\ud800"),
        ("b.parquet", "row", 1, "p1"),
        ("b.parquet", "row", 2, "p2"),
        ("c.txt", "line", 1, None),
        ("d.csv", "line", 2, "7"),
    ]


def test_a_misspelt_id_field_is_refused(make):
    with pytest.raises(SettingsError, match=r"(?s)--id_field .nam. is a field of no record.*Did you mean name"):
        make(RECORDS, id_field="nam")


def test_the_table_does_not_depend_on_workers_or_sizes(make, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", RECORDS)
    settings = EVERYTHING | {"id_field": "name", "shuffle_records": True}
    alone = make(corpus, TINY, **settings)
    assert len(list((alone.folder / "dataset.documents").glob("*.parquet"))) > 4
    assert listing(make(corpus, TINY, processes=2, **settings).folder) == listing(alone.folder)
    assert table_of(make(corpus, **settings)) == table_of(alone)


@pytest.mark.parametrize("stopped_before", ["provenance_1", "document_table", "shuffle_records_2", "commit"])
def test_a_job_resumes_to_the_same_files(make, tokenizers, tmp_path, stopped_before):
    corpus = write_jsonl(tmp_path / "in.jsonl", [*RECORDS, "", TEXTS[0]])
    settings = EVERYTHING | {"id_field": "name", "dedupe": True, "shuffle_records": True, "chunk_size": 16}
    out = tmp_path / "resumed"
    job = SavedJob(pipeline.Config(input_dir=corpus, encoder_path=tokenizers["bpe"], output_dir=out, **settings))
    job.run_until(stopped_before)
    assert job.stages
    assert not (out / "dataset.documents").exists()
    for staged in sorted(out.glob(".dataset.staging/*/*.part"))[:1]:
        staged.write_bytes(b"damaged")
    assert listing(make(corpus, output_dir=out, **settings).folder) == listing(make(corpus, **settings).folder)


def test_kept_tokens_serve_another_layout_and_its_table(make, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", [*RECORDS, ""])
    shared = {"work_dir": tmp_path / "work", "keep_work_dir": True}
    make(corpus, **shared)
    make(corpus, provenance=True, **shared)
    again = make(corpus, provenance=True, shuffle=True, **shared)
    assert table_of(again) == table_of(make(corpus, provenance=True, shuffle=True))


def test_a_users_folder_of_that_name_is_never_touched(make, tmp_path):
    out = tmp_path / "out"
    theirs = write_jsonl(out / "dataset.documents" / "inner" / "mine.jsonl", RECORDS)
    with pytest.raises(SettingsError, match=r"dataset\.documents/inner/mine\.jsonl"):
        make(RECORDS, output_dir=out, provenance=True, overwrite=True)
    assert make(out, output_dir=out).manifest["documents"]["read"] == len(RECORDS)
    assert listing(out / "dataset.documents") == {"inner/mine.jsonl": theirs.read_bytes()}


def test_our_table_is_passed_over_as_input_and_goes_with_its_dataset(make, tmp_path):
    folder = write_jsonl(tmp_path / "both" / "in.jsonl", RECORDS).parent
    first = make(folder, output_dir=folder, provenance=True)
    assert make(folder).shards() == first.shards()
    (folder / "dataset.documents" / "provenance-00000.parquet").write_bytes(b"damaged")
    assert len(table_of(make(folder, output_dir=folder, provenance=True, overwrite=True))) == len(RECORDS)
    assert "provenance" not in make(folder, output_dir=folder, overwrite=True).manifest
    assert not (folder / "dataset.documents").exists()


def test_a_dropped_record_leaves_only_its_place_reason_and_id(make):
    dropped = [
        {"name": "refused", "text": "private words", "consent": False, "private_key": "private value"},
        {"name": "bad", "text": {"private_key": "private value"}, "consent": True},
    ]
    kept = [record | {"consent": True} for record in RECORDS]
    rows = table_of(make([*dropped, *kept], id_field="name", where="consent == true", on_bad_record="skip"))
    assert [(row["id"], row["status"]) for row in rows[:2]] == [("refused", "where"), ("bad", "bad_record")]
    for row in rows[:2]:
        filled = {name for name, value in row.items() if value}
        assert filled <= {"document", "input", "file", "line", "counted_in", "id", "status"}
