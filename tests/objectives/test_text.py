"""--objective text, its two containers, and its datasets as inputs."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.common.sizes import Sizes
from pipeline.datasets.containers import text_rows
from pipeline.datasets.manifest import find_dataset
from pipeline.inspection.report import render_report
from pipeline.inspection.show import shown
from pipeline.inspection.verify import Workers, verify
from tests.support import ROOT, Made, create, library_encoder, random_documents, write_jsonl

TEXTS = [*random_documents(40), '\ufeff "Café"\r\n\u2028\\n 東京\0 <|endoftext|> ']
ROWS = [
    {"text": text, "score": 0.1 + n / 7, "id": 2**62 + n, "ok": n % 2 == 0, "tags": [None, [], ["é"]][n % 3]}
    | {"url": f"site{n}.example" if n % 5 else None}
    for n, text in enumerate(TEXTS)
]
KEPT = ["score", "id", "ok", "tags", "url"]
FORMS = [("jsonl", "none"), ("jsonl", "gzip"), ("jsonl", "zstd"), ("parquet", "none"), ("parquet", "zstd")]
SMALL = Sizes(bucket_bytes=2000, sort_task_bytes=4000, fan_out=3, read_tokens=300, block_tokens=100)


@pytest.fixture
def write(make, monkeypatch):
    """As `make`, for text, with a tokenizer that does not exist."""
    monkeypatch.setattr(text_rows, "GROUP_BYTES", 1000)
    usual = {"objective": "text", "output_format": "jsonl", "chunk_size": None, "encoder_path": "./no/tokenizer"}
    return lambda *arguments, **settings: make(*arguments, **usual | settings)


def verified(made):
    return "\n".join(verify(find_dataset(str(made.folder)), None, Workers()).lines)


@pytest.mark.parametrize(("output_format", "compression"), FORMS)
def test_rows_are_exact_however_the_work_is_cut_and_damage_is_found(write, output_format, compression):
    settings = {"output_format": output_format, "compression": compression, "keep_fields": KEPT}
    made = write(ROWS, **settings)
    assert json.dumps(made.records()) == json.dumps(ROWS)
    assert write(ROWS, SMALL, **settings).shards() == made.shards()
    assert made.manifest["tokenizer"] is None and not (made.folder / "dataset.tokenizer").exists()
    assert f"{len(''.join(TEXTS).encode()):,} bytes, counted again" in verified(made)
    assert write(made.folder, where=f"score >= {ROWS[30]['score']!r}").texts() == TEXTS[30:]

    (path,) = made.shard_paths()
    whole = path.read_bytes()
    for damaged in (whole[:-9], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]):
        path.write_bytes(damaged)
        with pytest.raises(pipeline.DataError, match=path.name):
            verified(made)


@pytest.mark.parametrize(("output_format", "compression"), [("jsonl", "none"), ("parquet", "gzip")])
def test_the_viewers_and_loaders(write, output_format, compression):
    settings = {"output_format": output_format, "compression": compression, "files_per": 25}
    made = write(ROWS, keep_fields=KEPT, id_field="id", **settings)
    records = pipeline.open_dataset(made.folder)
    assert [record["text"][0].decode() for record in records] == TEXTS
    assert [record["score"].item() for record in records] == [row["score"] for row in ROWS]
    assert [len(record["url"]) for record in records[4:7]] == [1, 0, 1]
    dataset = find_dataset(str(made.folder))
    text = next(shown(dataset, None, 30, 1, as_json=False))
    assert TEXTS[30] in text and str(ROWS[30]["id"]) in text and "url: null" in text and "token" not in text
    assert json.loads(next(shown(dataset, None, -1, 1, as_json=True)))["text"] == {"text": TEXTS[-1]}
    page = render_report(dataset, with_samples=True, dropped_texts={})
    assert "bytes written" in page and "Commonest tokens" not in page and ROWS[1]["url"] not in page
    assert "a row for each of the 41 documents" in verified(made)


@pytest.mark.parametrize("output_format", ["jsonl", "parquet"])
def test_tokenizing_the_folder_gives_the_shards_of_one_run(make, write, output_format):
    corpus = [*ROWS, *ROWS[:5], {"text": TEXTS[9] + " !", "score": 1.0}, {"text": "cafÃ©", "score": 1.0}]
    corpus += [{"text": f"{text}\nAll rights are reserved.", "score": 1.0} for text in random_documents(3, seed=1)]
    settings = {"where": "score > 0.3", "ftfy": True, "dedupe": True, "near_dedupe": True, "shuffle": True}
    settings |= {"repeat": 1.5, "validation_fraction": 0.2, "dedupe_lines": 20 * (output_format == "jsonl")}
    clean = write(corpus, output_format=output_format, files_per=4, provenance=True, **settings)
    at_once = make(corpus, **settings)
    assert clean.manifest["documents"] == at_once.manifest["documents"]
    assert make(clean.folder, validation_input=clean.folder / "validation").shards() == at_once.shards()
    assert make(clean.folder).texts() == at_once.texts()

    shuffled = write(clean.folder, SMALL, output_format=output_format, shuffle_records=True).texts()
    assert shuffled != clean.texts() and sorted(shuffled) == sorted(clean.texts())


def test_settings_that_count_tokens_choose_the_documents_that_lm_does(make, write, tokenizers):
    settings = {"encoder_path": tokenizers["bpe"], "minimum_size": 30, "max_tokens": 900, "shuffle": True}
    made = write(TEXTS[:40], **settings)
    tokens = make(TEXTS[:40], packing="none", **settings)
    encode = library_encoder(tokenizers["bpe"])
    assert [[*encode(text), 0] for text in made.texts()] == tokens.texts()
    assert made.manifest["tokens"] == tokens.manifest["tokens"] and "is valid" in verified(made)
    assert "Commonest tokens" in render_report(find_dataset(str(made.folder)), with_samples=True, dropped_texts={})
    assert make(made.folder, packing="none").shards() == tokens.shards()


def test_one_folder_is_read_twice_to_keep_the_top_and_repeat_the_best(write):
    scored = str(write(ROWS, keep_fields="score").folder)
    inputs = [pipeline.Input(scored, where="5 <= score < 5.5"), pipeline.Input(scored, where="score >= 5.5", repeat=3)]
    assert write(input_dir=inputs).texts() == TEXTS[35:38] + 3 * TEXTS[38:]


def test_the_values_of_tables(write, tmp_path):
    (tmp_path / "in.csv").write_text("text,score,ok\na,0.1,true\nb,,false\n")
    expected = [{"text": "a", "score": 0.1, "ok": True}, {"text": "b", "score": None, "ok": False}]
    assert json.dumps(write(tmp_path / "in.csv", keep_fields=["score", "ok"]).records()) == json.dumps(expected)
    columns = {"text": ["a"], "day": [datetime.date(2020, 1, 2)], "meta": [{"score": float("nan")}]}
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    made = write(tmp_path / "in.parquet", keep_fields=["day", "meta.score"], output_format="parquet")
    assert made.records() == [{"text": "a", "day": "2020-01-02", "meta.score": None}]
    with pytest.raises(pipeline.DataError, match="does not fit float64"):
        write([{"text": "a", "n": 0.5}, {"text": "b", "n": 2**53 + 1}], keep_fields="n")


def test_text_inside_the_folder_that_it_was_made_from_is_not_read_twice(make, write, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus/raw.jsonl", TEXTS).parent
    for _ in range(2):
        assert write(corpus, output_dir=corpus / "clean", overwrite=True).texts() == TEXTS
    with pytest.raises(pipeline.SettingsError, match="read twice"):
        make(corpus)
    assert make(corpus, exclude="clean").shards() == make(corpus / "clean").shards()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "text"}, "Pass --output_format jsonl or parquet"),
        ({"output_format": "jsonl"}, "is for --objective text"),
        ({"compression": "zstd"}, "only gzip"),
        ({"objective": "text", "output_format": "jsonl", "trainer": "tfds"}, "another format"),
    ],
)
def test_what_does_not_go_together(settings, message):
    with pytest.raises(pipeline.SettingsError, match=message):
        pipeline.Config(**settings)


def test_the_command_on_workers(tmp_path):
    corpus = write_jsonl(tmp_path / "in.jsonl", TEXTS)
    flags = ["--objective", "text", "--output_format", "parquet", "--processes", 2, "--encoder_path", "./no/tokenizer"]
    done = create("--input", corpus, "--output_dir", tmp_path / "out", *flags)
    assert done.returncode == 0 and "41 records of text" in done.stdout + done.stderr, done.stderr
    assert Made(tmp_path / "out").texts() == TEXTS


@pytest.mark.parametrize("kind", ["text_jsonl", "text_parquet"])
def test_a_stored_dataset_opens(kind):
    """As in `test_stored_datasets.py`, these are never made again."""
    made = Made(ROOT / "tests/stored" / kind)
    assert made.manifest["format_version"] == 3 and "is valid" in verified(made)
    assert made.records()[0] == {"text": "the water is cold", "score": 0.1}
    assert "score: 0.1" in next(shown(find_dataset(str(made.folder)), None, 0, 1, as_json=False))
    assert next(iter(pipeline.tf_dataset(made.folder).as_numpy_iterator()))["score"].tolist() == [0.1]


def test_output_that_two_inputs_pass_over_is_listed_once(make, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus/a.jsonl", ["one"]).parent
    write_jsonl(corpus / "b.jsonl", ["two"])
    inputs = [pipeline.Input(corpus, include=[name]) for name in ("a.jsonl", "b.jsonl")]
    settings = {"objective": "text", "output_format": "jsonl", "output_dir": corpus / "out", "overwrite": True}
    make(input_dir=inputs, **settings)
    listed = make(input_dir=inputs, **settings).manifest["passed_over"]["our own output"]
    assert listed == {"count": 2, "examples": sorted(map(str, (corpus / "out").iterdir()))}


@pytest.mark.parametrize(("text_field", "kept"), [(["title", "body"], "body"), ("lines", "lines.0"), ("a.0", "a")])
def test_a_kept_field_cannot_bring_back_removed_lines(text_field, kept):
    settings = {"objective": "text", "output_format": "jsonl", "dedupe_lines": 5}
    for where in ({"text_field": text_field}, {"input_dir": pipeline.Input("corpus", text_field=text_field)}):
        with pytest.raises(pipeline.SettingsError, match="would keep what --dedupe_lines removes"):
            pipeline.Config(keep_fields=[kept], **settings, **where)
        pipeline.Config(keep_fields=[f"{kept}_id" if "." not in kept else "url"], **settings, **where)


@pytest.mark.parametrize("settings", [{"objective": "text", "output_format": "jsonl"}, {"packing": "none"}], ids=str)
def test_a_kept_copy_of_the_text_loses_the_removed_lines(make, settings):
    records = [{"text": f"Accept cookies\npage {n}", "title": "Accept cookies"} for n in range(2)]
    made = make(records, field="copy={{ text }}", keep_fields=["copy", "title"], dedupe_lines=10, **settings)
    stored = (lambda text: text) if "objective" in settings else (lambda text: [text.encode()])
    assert [row["copy"] for row in made.records()] == [stored("Accept cookies\npage 0"), stored("page 1")]
    assert made.records()[1]["title"] == stored("Accept cookies")


def test_a_kept_field_that_a_template_reads_loses_what_the_text_loses(make):
    footer = "A line that every page repeats."
    records = [
        {"title": f"t{n}", "page": {"body": f"Ask a{n}@corp.com, {n}\n{footer}", "owner": "b@corp.com"}} for n in (1, 2)
    ]
    settings = {"objective": "text", "output_format": "jsonl", "chunk_size": None, "dedupe_lines": 30, "filter": "pii"}
    kept = ["title", "page.body", "page.owner"]
    second = make(records, field=["text={{ title }}\n{{ page.body }}"], keep_fields=kept, **settings).records()[1]
    assert second["text"].strip() == "t2\nAsk email@example.com, 2"
    assert [second[name].strip() for name in kept] == ["t2", "Ask email@example.com, 2", "b@corp.com"]
