"""--exclude_dataset and --exclude_ids. What a dataset holds is read from its shards, or from its table of documents."""

import codecs
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import pipeline
from pipeline import DataError, Input, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.trace import Provenance, document_lines
from pipeline.planning.dropped_texts import dropped_texts
from tests.saved_job import SavedJob
from tests.stages.test_provenance import TINY, check_sums, table_of
from tests.support import ROOT, Made, command, listing, random_documents, write_jsonl

TEXTS = random_documents(120, words=(60, 90))
RECORDS = [{"id": f"d{number}", "text": text} for number, text in enumerate(TEXTS)]
AS_TEXT = {"objective": "text", "output_format": "jsonl", "chunk_size": None, "id_field": "id"}
SECRET = "zanzibar " + TEXTS[0].partition(" ")[2][::-1]
SMALL = Sizes(min_range_bytes=9000, token_file_bytes=9000, bucket_bytes=9000, sort_task_bytes=18_000, fan_out=4)


def ids_with(made, status):
    return [row["id"] for row in table_of(made) if row["status"] == status]


def near_copy(text):
    return text.upper() + " indeed"


@pytest.fixture
def listed(tmp_path):
    def write(*ids):
        (tmp_path / "ids.txt").write_text("".join(f"{own}\n" for own in ids))
        return tmp_path / "ids.txt"

    return write


@pytest.mark.parametrize(
    "settings",
    [
        {"repeat": 0.5, "validation_fraction": 0.2},
        {"max_tokens": 5000, "shuffle": True, "repeat": 2.5},
        {"max_tokens": 5000, "weights": 1, "packing": "best_fit"},
        {"chunk_size": 4096},  # several documents are in the remainder
        {"objective": "classification", "chunk_size": 200, "on_too_long": "skip"},
    ],
    ids=str,
)
def test_exactly_what_was_written_is_skipped(make, settings):
    earlier = make([record | {"label": 1} for record in RECORDS], SMALL, id_field="id", **settings)
    written = ids_with(earlier, "kept")
    assert 0 < len(written) < len(RECORDS) - 1
    later = make(RECORDS[::-1], SMALL, exclude_dataset=earlier.folder, **AS_TEXT)
    assert later.texts() == [record["text"] for record in RECORDS[::-1] if record["id"] not in written]
    assert later.manifest["documents"]["skipped"]["in_excluded_dataset"] == len(written)
    (recorded,) = later.manifest["excluded_datasets"]
    assert (recorded["fingerprint"], recorded["documents"]) == (earlier.manifest["fingerprint"], len(written))
    check_sums(later, table_of(later))


@pytest.mark.parametrize("sizes", [None, SMALL])
def test_only_the_folders_are_needed_and_the_table_names_what_is_repeated(make, tokenizers, tmp_path, sizes):
    corpus = write_jsonl(tmp_path / "gone.jsonl", RECORDS[:30])
    first = make(corpus, sizes, encoder_path=tokenizers["wordpiece"], objective="mlm", id_field="id", near_dedupe=True)
    corpus.unlink()
    second = make(RECORDS[30:60], sizes, near_dedupe=True, **AS_TEXT)
    copies = [{"id": "exact", "text": TEXTS[7]}, {"id": "near", "text": near_copy(TEXTS[42])}]
    records = [*RECORDS[60:], *copies, {"id": "new", "text": near_copy(TEXTS[60])}]
    settings = {"exclude_dataset": [first.folder, second.folder], **AS_TEXT}
    assert ids_with(make(records, sizes, **settings), "in_excluded_dataset") == ["exact"]

    later = make(records, sizes, near_dedupe=True, dedupe=True, **settings)
    assert later.texts() == TEXTS[60:]
    skipped = [row for row in table_of(later) if row["status"] != "kept"]
    assert [(row["repeats_dataset"], row["repeats_document"], row["duplicate_of"]) for row in skipped] == [
        (str(first.folder), 7, None),
        (str(second.folder), 12, None),
        (None, None, 0),
    ]
    table = Provenance(find_dataset(str(later.folder)))
    assert table.with_id("near")[0].as_dict()["repeats"]["id"] == "d42"
    shutil.rmtree(second.folder)
    assert next(document_lines(table.with_id("near"))).endswith(f"as a copy of document 12 in {second.folder}")


def test_content_is_matched_across_objectives_and_labels(make):
    labelled = [{"text": text, "label": ["no", "yes"][number % 2]} for number, text in enumerate(TEXTS[:10])]
    earlier = make(labelled, objective="classification", provenance=True, near_dedupe=True)
    texts = [TEXTS[0], near_copy(TEXTS[1]), TEXTS[10]]
    assert make(texts, exclude_dataset=earlier.folder, near_dedupe=True, **AS_TEXT | {"id_field": None}).texts() == [
        TEXTS[10]
    ]

    whole = {"chunk_size": 1024, "near_dedupe": True, "id_field": "id"}
    pairs = [{"id": number, "inputs": "say", "targets": TEXTS[number]} for number in range(3)]
    earlier = make(pairs, objective="seq2seq", **whole)
    turns = [("say", TEXTS[0]), ("say", near_copy(TEXTS[1])), ("say", TEXTS[3]), ("ask", TEXTS[2])]
    chats = [{"id": number, "prompt": given, "completion": reply} for number, (given, reply) in enumerate(turns)]
    assert ids_with(make(chats, objective="sft", exclude_dataset=earlier.folder, **whole), "kept") == ["2", "3"]


def test_a_text_in_pieces_and_a_text_that_lost_lines_are_known_by_their_whole(make):
    pages = [{"id": number, "text": f"{TEXTS[-1]}\n{text}"} for number, text in enumerate(TEXTS[:6])]
    pieces = Sizes(long_document_characters=100)
    for settings in ({"dedupe_lines": 20}, {}):
        earlier = make(pages[:3], pieces, provenance=True, near_dedupe=True, remainder="keep", **settings)
        later = make(pages[::-1], exclude_dataset=earlier.folder, dedupe_lines=20, **AS_TEXT)
        assert ids_with(later, "kept") == ["5", "4", "3"]


def in_capitals(record):
    return {**record, "text": record["text"].upper()}


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({}, {"ftfy": True}),
        ({"ftfy": True}, {}),
        ({"ftfy": True, "dedupe_lines": 20}, {"wikitext_detokenize": True}),
        ({"wikitext_detokenize": True}, {"filter": [in_capitals, "pii"]}),
        ({"ftfy": True, "filter": "pii"}, {}),  # which finds no address here
    ],
)
def test_the_steps_of_the_two_runs_may_differ(make, before, now):
    records = [record | {"text": f"{record['text']} ﬁne @-@ tuned"} for record in RECORDS[:6]]
    earlier = make(records[:3], provenance=True, remainder="keep", **before)
    later = make(records, exclude_dataset=earlier.folder, id_field="id", remainder="keep", **now)
    assert ids_with(later, "kept") == ["d3", "d4", "d5"]
    assert [row["repeats_document"] for row in table_of(later)[:3]] == [0, 1, 2]


@pytest.mark.parametrize("before", [True, False])
def test_a_file_that_streams_through_cleaning_is_known_as_it_was_read(make, tmp_path, before):
    text = " ﬁne\n".join(TEXTS)
    (tmp_path / "book.txt").write_text(text)
    sizes = Sizes(block_bytes=4096, long_text_bytes=8192, long_document_characters=8192, piece_characters=8192)
    earlier = make(tmp_path / "book.txt", sizes, provenance=True, ftfy=before)
    inputs = [tmp_path / "book.txt", write_jsonl(tmp_path / "new.jsonl", [text, TEXTS[0]])]
    later = make(None, sizes, input_dir=inputs, exclude_dataset=earlier.folder, ftfy=not before)
    assert later.manifest["documents"]["skipped"]["in_excluded_dataset"] == 2


@pytest.mark.parametrize("step", ["pii", in_capitals])
def test_no_digest_is_stored_from_which_to_guess_what_was_masked(make, step):
    records = [{"id": 0, "text": "Write to someone@example.org"}, {"id": 1, "text": "ONE ﬁ"}]
    earlier = make(records, filter=[step], ftfy=True, **AS_TEXT)
    stored = pq.read_table(earlier.folder / "dataset.documents/_index-digests-00000").to_pylist()
    assert bytes(8) == stored[0].get("unedited", bytes(8))
    assert step != "pii" or stored[1]["unedited"] == xxhash.xxh3_128_digest("ONE ﬁ".encode())[:8][::-1]
    records.append({"id": 2, "text": "new"})
    assert "knows them only as edited" in make(records, exclude_dataset=earlier.folder, **AS_TEXT).warnings
    later = make(records, exclude_dataset=earlier.folder, filter=[step], ftfy=True, **AS_TEXT)
    assert (ids_with(later, "kept"), later.warnings) == (["2"], "")


def test_validation_input_stays_whole_but_for_a_takedown(make, tmp_path, listed):
    validation = write_jsonl(tmp_path / "validation.jsonl", [*RECORDS[:3], {"id": "copy", "text": TEXTS[20]}])
    earlier = make(RECORDS[:10], **AS_TEXT)
    settings = {"exclude_dataset": earlier.folder, "exclude_ids": listed("d1", "d20"), "validation_input": validation}
    later = make(RECORDS[:22], **settings, **AS_TEXT)
    assert later.texts("validation") == [TEXTS[0], TEXTS[2]]
    assert later.texts() == [*TEXTS[10:20], TEXTS[21]]


def test_a_dataset_that_cannot_be_compared_is_refused_with_a_fix_that_works(make, tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", RECORDS[:10])
    out = make(corpus).folder
    with pytest.raises(SettingsError, match=r"(?s)has no digests.*--overwrite --provenance\."):
        make(RECORDS, exclude_dataset=out)
    make(corpus, output_dir=out, overwrite=True, provenance=True)
    with pytest.raises(SettingsError, match="is the dataset that this run writes"):
        make(RECORDS, exclude_dataset=out, output_dir=out, overwrite=True)
    with pytest.raises(SettingsError, match=r"(?s)has no bands.*--provenance --near_dedupe"):
        make(RECORDS, exclude_dataset=out, near_dedupe=True)
    make(corpus, output_dir=out, overwrite=True, provenance=True, near_dedupe=True)
    with pytest.raises(SettingsError, match=r"(?s)another --near_dedupe_threshold.*--near_dedupe_threshold 0\.8 here"):
        make(RECORDS, exclude_dataset=out, near_dedupe=True, near_dedupe_threshold=0.5)
    with pytest.raises(DataError, match=r"(?s)10 skipped as in excluded dataset.*Add text"):
        make(corpus, exclude_dataset=out, near_dedupe=True)

    (digests,) = out.glob("dataset.documents/_index-digests-*")
    content = bytearray(digests.read_bytes())
    content[len(content) // 2] ^= 1
    digests.write_bytes(content)
    with pytest.raises(DataError, match="_index-digests-00000 cannot be read"):
        make(RECORDS, exclude_dataset=out, near_dedupe=True)
    digests.unlink()
    with pytest.raises(DataError, match="_index-digests-00000 is missing"):
        make(RECORDS, exclude_dataset=out)


def test_an_index_of_several_row_groups_is_read_whole(make):
    texts = [f"text {number}" for number in range(20_000)]
    earlier = make(texts, **AS_TEXT | {"id_field": None, "provenance": True})
    assert make([*texts, "new"], exclude_dataset=earlier.folder, **AS_TEXT | {"id_field": None}).texts() == ["new"]


@pytest.mark.parametrize("sizes", [None, TINY])
@pytest.mark.parametrize("settings", [{}, {"dedupe": True}, {"near_dedupe": True}, {"dedupe_lines": 20}], ids=str)
def test_a_takedown_takes_the_copies_too(make, listed, settings, sizes):
    text = f"{SECRET}\nzanzibar"  # --dedupe_lines would leave the short line
    copies = [{"id": "before", "text": text}, {"id": "listed", "text": text}, {"text": text}]
    near = [{"id": "near", "text": near_copy(text)}] if "near_dedupe" in settings else []
    records = [copies[0], *RECORDS[:20], *near, copies[1], *RECORDS[20:30], copies[2]]
    made = make(records, sizes, exclude_ids=listed("listed", "d5", "nobody"), **settings, **AS_TEXT)
    assert made.texts() == TEXTS[:5] + TEXTS[6:30]
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "excluded": 4 + len(near)}
    assert not any(b"zanzibar" in content.lower() for content in listing(made.folder).values())
    assert '1 id of --exclude_ids matched no document: "nobody".' in made.warnings
    rows = table_of(made)
    check_sums(made, rows)
    assert rows[rows[0]["duplicate_of"]]["id"] == "listed"
    assert [row["duplicate_of"] for row in rows if row["id"] in ("listed", "d5")] == [None, None]


def only_licensed(record):
    return record["licence"] == "open"


def licensed_in_capitals(record):
    return only_licensed(record) and {**record, "text": record["text"].replace("zanzibar", "ZANZIBAR")}


def with_text(record):
    return {**record, "text": record["body"]} if "body" in record else True


@pytest.mark.parametrize(
    ("own", "settings", "status"),
    [
        ({"licence": "closed"}, {"where": 'licence == "open"'}, "where"),
        ({"licence": "closed"}, {"where": 'licence == "open"', "filter": "pii", "ftfy": True}, "where"),
        ({"licence": "closed"}, {"filter": [only_licensed, "pii"]}, "only_licensed"),
        ({"licence": "closed"}, {"filter": licensed_in_capitals, "ftfy": True}, "licensed_in_capitals"),
        ({"licence": "closed"}, {"filter": licensed_in_capitals, "dedupe_lines": 20}, "licensed_in_capitals"),
        ({}, {"dedupe_lines": 20}, "dedupe_lines"),
    ],
)
def test_the_copy_of_a_listed_document_that_was_dropped_goes(make, listed, own, settings, status):
    copy = {"id": "copy", "text": f"{SECRET} ﬁne, write to someone@example.org", "licence": "open"}
    others = [record | {"licence": "open"} for record in RECORDS[:3]]
    made = make([copy, copy | {"id": "listed"} | own, *others], exclude_ids=listed("listed"), **settings, **AS_TEXT)
    assert made.texts() == TEXTS[:3]
    assert [row["status"].rpartition(":")[2] for row in table_of(made)[:2]] == ["excluded", status]
    assert "--exclude_ids" not in made.warnings
    assert not dropped_texts(find_dataset(str(made.folder)).manifest)


def licensed_with_text(record):
    return only_licensed(record) and with_text(record)


def test_a_listed_record_that_a_function_neither_builds_nor_keeps_is_refused_with_a_fix_that_works(make, listed):
    bodies = {"listed": SECRET, "copy": SECRET, "other": TEXTS[1]}
    records = [{"id": own, "body": body, "licence": "open"} for own, body in bodies.items()]
    records[0]["licence"] = "closed"
    settings = {"exclude_ids": listed("listed"), **AS_TEXT}
    with pytest.raises(DataError, match="line 1: --exclude_ids cannot find this record's copies"):
        make(records, filter=licensed_with_text, **settings)
    assert make(records, filter=[with_text, only_licensed], **settings).texts() == [TEXTS[1]]
    # A function that builds no text has withheld none.
    assert make([records[0], RECORDS[1] | {"licence": "open"}], filter=only_licensed, **settings).texts() == [TEXTS[1]]


def test_a_copy_goes_whatever_steps_its_input_has(make, listed, tmp_path):
    text = f"{SECRET} write to someone@example.org"
    first = write_jsonl(tmp_path / "a.jsonl", [RECORDS[0], {"id": "listed", "body": text}])
    second = tmp_path / "b.parquet"
    pq.write_table(pa.table({"text": [text, TEXTS[1]]}), second)
    inputs = [Input(first, id_field="id", filter=[with_text]), Input(second, filter=[with_text, "pii"])]
    made = make(input_dir=inputs, exclude_ids=listed("listed"), **AS_TEXT | {"id_field": None})
    assert made.texts() == TEXTS[:2]


@pytest.mark.parametrize("settings", [{}, {"dedupe_lines": 20}], ids=str)
def test_a_copy_goes_whatever_template_its_input_has(make, listed, tmp_path, settings):
    first = write_jsonl(tmp_path / "a.jsonl", [{"id": "listed", "body": SECRET, "ok": False}])
    second = write_jsonl(tmp_path / "b.jsonl", [{"id": "copy", "page": SECRET}, {"id": "other", "page": TEXTS[1]}])
    inputs = [Input(first, field=["text=A: {{ body }}"], where="ok"), Input(second, field=["text=B: {{ page }}"])]
    made = make(input_dir=inputs, exclude_ids=listed("listed"), **settings, **AS_TEXT)
    assert made.texts() == [f"B: {TEXTS[1]}"]


def test_the_near_copy_of_a_listed_document_that_is_too_long_goes(make, listed):
    records = [{"id": "listed", "text": SECRET + " !" * 500}, {"id": "near", "text": SECRET}, RECORDS[1]]
    settings = {"objective": "sft", "chunk_size": 700, "near_dedupe": True, "id_field": "id"}
    chats = [{"id": record["id"], "prompt": "say", "completion": record["text"]} for record in records]
    made = make(chats, exclude_ids=listed("listed"), **settings)
    assert [row["status"] for row in table_of(made)] == ["too_long", "excluded", "kept"]


def test_a_copy_with_another_label_goes(make, listed):
    records = [record | {"label": number % 2} for number, record in enumerate(RECORDS[:6])]
    records.append({"id": "copy", "text": TEXTS[0], "label": 1})
    made = make(records, objective="classification", id_field="id", exclude_ids=listed("d0"))
    assert ids_with(made, "excluded") == ["d0", "copy"]


def test_documents_from_python_can_be_taken_down(listed, tmp_path):
    config = pipeline.Config(output_dir=tmp_path / "out", exclude_ids=listed("d1"), processes=1, **AS_TEXT)
    made = Made(config.output_dir, pipeline.run(config, documents=iter([*RECORDS[:3], {"text": TEXTS[1]}])))
    assert made.texts() == [TEXTS[0], TEXTS[2]]
    assert not list(made.folder.glob(".*"))


@pytest.mark.parametrize(
    "content",
    [
        "17\né 1".encode(),
        codecs.BOM_UTF8 + "17\r\n\r\né 1\r\n17\r\n".encode(),
        codecs.BOM_UTF8 + b"17\n" + codecs.BOM_UTF8 + "é 1\n".encode(),
        "17\r\né 1\r\n".encode("utf-16"),
        " 17 \r é 1\t\r".encode(),
        '17.0\n"é 1"\n'.encode(),
    ],
)
def test_lists_as_people_save_them(make, tmp_path, content):
    (tmp_path / "ids.csv").write_bytes(content)
    records = [{"id": own, "text": text} for own, text in zip([17, "é 1", 170, "017", None], TEXTS, strict=False)]
    made = make(records, exclude_ids=tmp_path / "ids.csv", **AS_TEXT)
    assert made.texts() == TEXTS[2:5]
    assert (made.manifest["excluded_ids"]["listed"], made.manifest["excluded_ids"]["unmatched"]) == (2, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,reason\nd1,court order\n", "a table of several columns"),
        (b"d1\tcourt order\n", "a table of several columns"),
        (json.dumps(RECORDS[1]).encode(), "is JSON"),
        (b'[\n "d1"\n]', "is JSON"),
        ("é\n".encode("cp1252"), "neither UTF-8"),
        ("d1\nd2\n".encode("utf-16-le"), "neither UTF-8"),
        (None, "cannot be read"),
    ],
)
def test_what_is_no_list_is_refused(make, tmp_path, content, message):
    if content:
        (tmp_path / "ids.csv").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        make(RECORDS, id_field="id", exclude_ids=tmp_path / "ids.csv")


def test_a_list_needs_an_id_field(make, listed):
    with pytest.raises(SettingsError, match="--id_field"):
        make(RECORDS, exclude_ids=listed("d1"))


@pytest.mark.parametrize("settings", [{}, {"dedupe_lines": 20, "near_dedupe": True}], ids=str)
def test_a_changed_list_tokenizes_nothing_again(make, listed, tmp_path, settings):
    def token_files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.tokens")}

    corpus = write_jsonl(tmp_path / "in.jsonl", RECORDS)
    settings = settings | {"id_field": "id"}
    kept = {"output_dir": tmp_path / "out", "keep_work_dir": True, **settings}
    make(corpus, **kept)
    before = token_files()
    assert len(before) == 1 + ("dedupe_lines" in settings)
    for ids in ([], ["d1"], ["d2", "d3"]):
        made = make(corpus, exclude_ids=listed(*ids), overwrite=True, **kept)
        assert token_files() == before
        assert ids_with(made, "excluded") == ids
    assert "holds the tokens of the excluded documents" in made.warnings
    assert made.shards() == make(corpus, exclude_ids=listed(*ids), **settings).shards()


def test_a_dataset_is_up_to_date_until_the_list_or_an_excluded_dataset_changes(make, listed, tmp_path):
    earlier = make(RECORDS[:5], provenance=True)
    corpus = write_jsonl(tmp_path / "in.jsonl", RECORDS)
    settings = {"output_dir": tmp_path / "out", "id_field": "id", "exclude_dataset": earlier.folder}
    made = make(corpus, exclude_ids=listed("d8", "d9"), **settings)
    assert make(corpus, exclude_ids=listed("d9", "", "d8"), **settings).manifest == made.manifest
    with pytest.raises(SettingsError, match="the list of --exclude_ids has changed"):
        make(corpus, exclude_ids=listed("d8", "d7"), **settings)
    make(RECORDS[:6], provenance=True, output_dir=earlier.folder, overwrite=True)
    with pytest.raises(SettingsError, match="a dataset of --exclude_dataset has changed"):
        make(corpus, exclude_ids=listed("d8", "d9"), **settings)


def test_workers_and_an_interruption_change_no_file(make, listed, tokenizers, tmp_path):
    earlier = make(RECORDS[:30], provenance=True, near_dedupe=True)
    corpus = write_jsonl(tmp_path / "in.jsonl", RECORDS)
    settings = {"exclude_dataset": earlier.folder, "exclude_ids": listed("d40"), "id_field": "id", "near_dedupe": True}
    alone = make(corpus, SMALL, **settings)
    assert listing(make(corpus, SMALL, processes=2, **settings).folder) == listing(alone.folder)
    assert command("verify", alone.folder).returncode == 0

    out = tmp_path / "resumed"
    config = pipeline.Config(
        input_dir=corpus, encoder_path=tokenizers["bpe"], output_dir=out, chunk_size=16, **settings
    )
    SavedJob(config).run_until("exclude_2")
    resumed = make(corpus, output_dir=out, **settings)
    assert (resumed.shards(), table_of(resumed)) == (alone.shards(), table_of(alone))


@pytest.mark.parametrize(("kind", "objective"), [("digests_text", "lm"), ("digests_pairs", "seq2seq")])
def test_the_keys_that_a_stored_dataset_has_still_match(make, kind, objective):
    texts = ["a stone is cold", "The water is cold. " * 4 + "And the ice is thick.", "a stone is warm"]
    records = [
        {"id": number, "text": text, "inputs": "the water", "targets": text} for number, text in enumerate(texts)
    ]
    settings = {"exclude_dataset": ROOT / "tests/stored" / kind, "objective": objective, "id_field": "id"}
    settings |= {"chunk_size": 100} if objective == "seq2seq" else {"packing": "none"}
    assert ids_with(make(records, **settings), "in_excluded_dataset") == ["0"]
    assert ids_with(make(records, near_dedupe=True, **settings), "in_excluded_dataset") == ["0", "1"]
