"""`trace`, and what `show`, `report` and `verify` do with a table of documents."""

import json

import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import DataError, SettingsError
from pipeline.cli import show, trace
from pipeline.common.sizes import Sizes
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.show import shown, shown_document
from pipeline.inspection.trace import Provenance, document_lines
from pipeline.inspection.verify import Workers, verify
from tests import emulators
from tests.support import command, library_encoder, random_documents

TEXTS = random_documents(200, words=(1, 12))
RECORDS = [{"text": text, "name": f"d{number}"} for number, text in enumerate([*TEXTS, TEXTS[7], ""])]
SMALL_FILES = Sizes(min_range_bytes=700, bucket_bytes=25_000, sort_task_bytes=30_000, source_list_records=8)


def opened(made):
    return find_dataset(str(made.folder))


def traced(made, *flags):
    result = command("trace", made.folder, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def test_the_command_goes_both_ways(make, tokenizers, tmp_path):
    made = make(RECORDS, id_field="name", dedupe=True, shuffle=True, shuffle_records=True)
    records = made.texts()
    places = traced(made, "--id", "d7")
    assert {(one["file"], one["line"], one["id"], one["status"], one["split"]) for one in places} == {
        (str(tmp_path / "corpus0.jsonl"), 8, "d7", "kept", "train")
    }
    tokens = [token for one in places for token in records[one["record"]][one["start"] : one["stop"]]]
    assert sorted(tokens) == sorted([*library_encoder(tokenizers["bpe"])(TEXTS[7]), 0])
    assert places[0] in traced(made, "--record", places[0]["record"])
    (duplicate,) = traced(made, "--id", "d200")
    assert (duplicate["status"], duplicate["duplicate_of"]["id"], duplicate.get("record")) == ("duplicate", "d7", None)
    assert "holds tokens of" in command("trace", made.folder, "--record", "-1").stdout
    assert "one of --record N and --id X" in command("trace", made.folder).stderr


@pytest.mark.parametrize("shuffle_records", [False, True])
def test_every_record_is_covered_by_its_documents(make, tokenizers, shuffle_records):
    made = make(RECORDS, SMALL_FILES, provenance=True, validation_fraction=0.2, shuffle_records=shuffle_records)
    encode = library_encoder(tokenizers["bpe"])
    table = Provenance(opened(made))
    for split in ("train", "validation"):
        for number, record in enumerate(made.texts(split)):
            covered = 0
            for one in table.in_record(split, number):
                assert one.place["start"] == covered
                covered = one.place["stop"]
                tokens = [*encode(RECORDS[one.document.line - 1]["text"]), 0]
                assert set(record[one.place["start"] : covered]) <= set(tokens)
            assert covered == len(record)


def test_a_lookup_reads_a_few_row_groups(make, monkeypatch):
    made = make(RECORDS, SMALL_FILES, id_field="name")
    parts = list((made.folder / "dataset.documents").glob("*.parquet"))
    assert sum(pq.ParquetFile(part).num_row_groups for part in parts) > 4 * len(parts) > 8
    read = []
    read_row_group = pq.ParquetFile.read_row_group

    def counted(file, *arguments, **options):
        read.append(file.schema_arrow.names[0])
        return read_row_group(file, *arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counted)
    (place, *_) = Provenance(opened(made)).with_id("d150")
    assert read.count("document") == 1
    assert read.count("key") <= len(parts)
    read.clear()
    Provenance(opened(made)).in_record("train", place.place["record"])
    assert 2 <= len(read) <= 4


def test_a_table_is_made_and_read_on_an_object_store(tokenizers):
    with emulators.s3_bucket() as bucket:
        out = f"{bucket.url}/out"
        config = pipeline.Config(encoder_path=tokenizers["bpe"], output_dir=out, packing="none", id_field="name")
        pipeline.run(config, documents=RECORDS)
        (found,) = Provenance(find_dataset(out)).with_id("d150")
    assert (found.document.line, found.place["record"]) == (151, 150)


def test_ids_may_be_shared_missing_or_unprintable(make, tmp_path):
    records = [{"text": TEXTS[0], "name": "a\x1b[2J"}, {"text": "", "name": "a\x1b[2J"}, {"text": TEXTS[1]}]
    table = Provenance(opened(make(records, id_field="name", packing="none")))
    lines = list(document_lines(table.with_id("a\x1b[2J")))
    assert [line.rpartition(": ")[2] for line in lines[::2]] == ["kept", "empty"]
    assert "\x1b" not in "".join(lines)
    assert table.with_id(f"{tmp_path}/corpus0.jsonl:3")[0].place["record"] == 1
    with pytest.raises(DataError, match="no document that was read has the id"):
        table.with_id("b")
    with pytest.raises(SettingsError, match="there is no record 2"):
        table.in_record("train", 2)


def test_a_dataset_without_a_table_says_how_to_get_one(make):
    with pytest.raises(SettingsError, match="--provenance"):
        Provenance(opened(make(RECORDS)))


def test_show_and_the_report_name_their_sources(make):
    dataset = opened(make([{"text": TEXTS[0], "name": "<b>"}, *RECORDS], id_field="name"))
    (text,) = shown(dataset, "train", 0, 1, as_json=False)
    assert "corpus0.jsonl, line 1, id <b>" in text
    (line,) = shown(dataset, "train", 0, 1, as_json=True)
    assert json.loads(line)["sources"][0]["id"] == "<b>"
    assert "corpus0.jsonl, line 1, id &lt;b&gt;" in render_report(dataset, with_samples=True, dropped_texts={})
    assert "&lt;b&gt;" not in render_report(dataset, with_samples=False, dropped_texts={})


def test_damage_to_the_table_is_found(make):
    made = make(RECORDS, provenance=True)
    assert "202 documents" in "".join(verify(opened(made), None, Workers(1, ())).lines)
    path = made.folder / "dataset.documents" / "provenance-00000.parquet"
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"provenance-00000\.parquet does not have the SHA-256"):
        verify(opened(made), None, Workers(1, ()))
    with pytest.raises(DataError, match=r"provenance-00000\.parquet cannot be read"):
        Provenance(opened(made)).in_record("train", 0)


def printed(capfd, main, *arguments):
    capfd.readouterr()
    assert main("pipeline", list(map(str, arguments))) == 0
    return capfd.readouterr().out


def test_several_records_and_ranges(make, capfd):
    made = make(RECORDS[:30], id_field="name", packing="none")
    for flags, expected in (
        ([made.folder, "--record", "4:7", 20], [4, 5, 6, 20]),
        (["--record", "-2:", ":1", -5, made.folder], [28, 29, 0, 25]),
        ([made.folder, "--record=9", 3, "--record", "29:30"], [9, 3, 29]),
    ):
        found = map(json.loads, printed(capfd, trace.main, "--json", *flags).splitlines())
        assert [(entry["record"], entry["id"]) for entry in found] == [(number, f"d{number}") for number in expected]
    for wrong in ("7:4", "4:4", "25:31"):
        with pytest.raises(SystemExit):
            trace.main("pipeline", [str(made.folder), "--record", "1", wrong])
        output = capfd.readouterr()
        assert f"{wrong} is not a range of the train split's 30 records" in output.err and not output.out
    with pytest.raises(SettingsError, match="or a range such as 4:12"):
        trace.main("pipeline", [str(made.folder), "--record", "4-7"])


def test_rows_of_text_have_no_tokens(make, capfd):
    made = make(RECORDS, id_field="name", objective="text", output_format="jsonl", chunk_size=None)
    assert printed(capfd, trace.main, made.folder, "--record", 3).startswith(
        "record 3 in train holds the text of 1 document\n  text: "
    )
    assert f"record 3 in train, text\ntext: {len(TEXTS[3])} characters\n  {TEXTS[3]}\n" in printed(
        capfd, show.main, made.folder, "--id", "d3"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"remainder": "pad", "shuffle_records": True, "files_per": 7, "compression": "gzip", "seed": 3},
        {"packing": "best_fit", "shuffle_records": True, "repeat": 2, "validation_fraction": 0.3},
        {"packing": "best_fit", "trainer": "transformers"},
    ],
    ids=str,
)
def test_show_joins_a_document_from_its_records(make, tokenizers, settings):
    texts = [f"{text} 日本語のテキスト" for text in random_documents(12, words=(1, 20))]
    made = make([{"text": text, "name": number} for number, text in enumerate(texts)], id_field="name", **settings)
    encode = library_encoder(tokenizers["bpe"])
    for number, text in enumerate(texts):
        (found,) = map(json.loads, shown_document(opened(made), str(number), as_json=True))
        assert list(found["features"].values()) == [[*encode(text), 0]]
        assert list(found["text"].values()) == [f"{text}<|endoftext|>"]


def test_show_by_id_marks_the_loss_and_says_why_a_document_is_missing(make, capfd):
    records = [{"prompt": f"q{number % 3}", "completion": f" a{number % 3}", "name": number} for number in range(4)]
    made = make(records, objective="sft", id_field="name", dedupe=True)
    output = printed(capfd, show.main, made.folder, "--id", 1)
    assert "\n  q1⟦loss⟧ a1⟦<|endoftext|>⟧⟦/loss⟧⟦end of document⟧\n" in output and "q0" not in output
    assert "id 3: duplicate of " in printed(capfd, show.main, made.folder, "--id", 3)
    with pytest.raises(SettingsError, match="--record does not apply to --id"):
        show.main("pipeline", [str(made.folder), "--id", "1", "--record", "0"])


def test_show_by_id_gives_only_the_document_where_records_are_masked(make, tokenizers):
    made = make(RECORDS, id_field="name", objective="mlm", encoder_path=tokenizers["wordpiece"])
    (found,) = map(json.loads, shown_document(opened(made), "d9", as_json=True))
    records = made.records()
    written = [records[run["record"]]["input_ids"][run["start"] : run["stop"]] for run in found["sources"]]
    assert found["features"] == {"input_ids": [token for run in written for token in run]}
    assert any(piece["original"] for piece in found["pieces"]["input_ids"])


def test_show_by_id_gives_a_documents_share_of_inputs_and_targets(make, tokenizers):
    path = tokenizers["unigram"]
    made = make(RECORDS, id_field="name", objective="span_corruption", encoder_path=path, chunk_size=32)
    encode = library_encoder(path)
    sentinels = {library_encoder(path, parse=True)(f"<extra_id_{number}>")[-1] for number in range(4)}
    for record in RECORDS[:10]:
        (found,) = map(json.loads, shown_document(opened(made), record["name"], as_json=True))
        inputs, targets = found["features"]["inputs"], found["features"]["targets"]
        expected = encode(record["text"]) + made.manifest["tokenizer"]["separator"]
        assert sorted(token for token in inputs + targets if token not in sentinels) == sorted(expected)
        assert [token for token in inputs if token in sentinels] == [token for token in targets if token in sentinels]
