"""Filters in whole runs: the accounting for each input, workers, reruns, the dry run and the report."""

import json

import pandas as pd
import pytest

import pipeline
from pipeline.common.sizes import Sizes
from tests.support import ROOT, Made, command, create, library_encoder, random_documents, write_jsonl

TEXTS = random_documents(60, words=(20, 40))
RECORDS = [{"text": text, "id": n, "meta": {"score": n % 5}} for n, text in enumerate(TEXTS)]
SMALL = Sizes(min_range_bytes=1000, block_bytes=512, batch_characters=600, long_text_bytes=500)


def skipped(made):
    return {reason: count for reason, count in made.manifest["documents"]["skipped"].items() if count}


def is_even(record):
    return record["id"] % 2 == 0


def test_filters_give_the_bytes_of_a_corpus_filtered_beforehand(make, tmp_path):
    evaluation = write_jsonl(tmp_path / "eval.jsonl", [{"question": TEXTS[4].upper(), "answer": "yes"}])
    settings = {"where": "meta.score >= 2", "filter": [is_even], "decontaminate": evaluation}
    made = make(RECORDS, **settings)
    assert made.shards() == make([text for n, text in enumerate(TEXTS) if n % 10 in (2, 4, 8) and n != 4]).shards()
    assert skipped(made) == {"where": 24, f"{__name__}:is_even": 18, "contaminated": 1}
    assert made.manifest["decontamination"] == [{"path": str(evaluation), "texts": 2, "too_short": 1, "hits": 1}]

    cut = make(tmp_path / "corpus0.jsonl", SMALL, processes=2, **settings)
    assert cut.shards() == made.shards()
    assert cut.manifest["dropped_samples"] == made.manifest["dropped_samples"]


def test_each_input_has_its_own_filters_and_counts(tmp_path, tokenizers):
    write_jsonl(tmp_path / "a.jsonl", [*RECORDS[:30], {"text": " ", "meta": {"score": 4}}])
    write_jsonl(tmp_path / "b.jsonl", [*TEXTS[25:], "<b>too</b>", "again and " * 50])
    (tmp_path / "run.toml").write_text("""
        where = "meta.score > 0"
        dedupe = true
        [[input]]
        path = "a.jsonl"
        [[input]]
        path = "b.jsonl"
        where = "true"
        filter = [
          {name = "gopher_quality", min_doc_words = 5, min_stop_words = 0, max_non_alpha_words_ratio = 0},
          {name = "gopher_repetition", top_3_gram = 0, top_4_gram = 0, top_2_gram = 0.9},
        ]
    """)
    done = create("--config", "run.toml", "--encoder_path", tokenizers["bpe"], "--chunk_size", 16, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    made = Made(tmp_path / "tfrecords")
    first, second = made.manifest["inputs"]
    assert (first["read"], first["skipped"]) == (31, {"empty": 1, "where": 6})
    assert second["read"] == 37
    assert list(second["skipped"].items()) == [("gopher_quality", 1), ("gopher_repetition", 1), ("duplicate", 4)]
    assert "b.jsonl: 6 of 37 (1 gopher quality, 1 gopher repetition, 4 duplicate)" in done.stdout + done.stderr

    assert command("report", made.folder).returncode == 0
    page = (made.folder / "dataset.report.html").read_text()
    assert all(shown in page for shown in ("From read to kept", "−4", "b.jsonl, line 36: min_doc_words"))


def test_typed_filters_apply_beside_those_of_two_tables_for_one_file(tmp_path, tokenizers):
    write_jsonl(tmp_path / "a.jsonl", RECORDS)
    write_jsonl(tmp_path / "eval.jsonl", [TEXTS[4]])
    (tmp_path / "run.toml").write_text("""
        [[input]]
        path = "a.jsonl"
        where = "meta.score == 0 or meta.score == 1"
        [[input]]
        path = "a.jsonl"
        where = "meta.score == 4"
        decontaminate = []
        repeat = 3
    """)
    flags = ["--where", "id < 10 or id >= 55", "--decontaminate", "eval.jsonl", "--packing", "none"]
    done = create("--config", "run.toml", "--encoder_path", tokenizers["bpe"], *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    encode = library_encoder(tokenizers["bpe"])
    wanted = [0, 1, 5, 6, 55, 56, *[9, 59] * 3]
    assert Made(tmp_path / "tfrecords").texts() == [[*encode(TEXTS[number]), 0] for number in wanted]


@pytest.mark.parametrize("kind", ["parquet", "feather", "csv", "frame", "list"])
def test_tables_and_documents_are_filtered_like_json(make, tmp_path, tokenizers, kind):
    frame = pd.json_normalize(RECORDS) if kind in ("csv", "frame") else pd.DataFrame(RECORDS)
    frame["image"] = [b"\xff" if kind != "csv" else ""] * len(frame)
    for number, filters in enumerate([[], [lambda record: int(record["id"]) < 40]]):
        settings = {"where": "meta.score >= 3", "filter": filters}
        if kind in ("frame", "list"):
            output = tmp_path / f"own{number}"
            config = pipeline.Config(encoder_path=tokenizers["bpe"], output_dir=output, chunk_size=16, **settings)
            made = Made(output, pipeline.run(config, documents=frame if kind == "frame" else iter(RECORDS)))
        else:
            getattr(frame, f"to_{kind}")(tmp_path / f"table.{kind}")
            made = make(tmp_path / f"table.{kind}", **settings)
        wanted = [text for n, text in enumerate(TEXTS[: 40 if filters else 60]) if n % 5 >= 3]
        assert made.shards() == make(wanted).shards()


def test_a_field_that_no_record_has_is_an_error_whose_advice_works(make, tmp_path):
    with pytest.raises(pipeline.SettingsError, match=r'(?s)"meta.scroe", which no sampled.*Did you mean meta.score'):
        make(RECORDS, where="meta.scroe > 1")
    pd.DataFrame(RECORDS).assign(language="en").to_parquet(tmp_path / "t.parquet")
    with pytest.raises(pipeline.SettingsError, match="Did you mean language"):
        make(tmp_path / "t.parquet", where="langauge == 'en'")
    assert skipped(make(RECORDS, where="not spam|default(none)")) == {}


def test_a_record_that_where_drops_need_hold_no_document(make):
    made = make([{"kind": "header"}, *({"kind": "page", "text": text} for text in TEXTS)], where="kind == 'page'")
    assert skipped(made) == {"where": 1}


def test_long_documents_are_judged_whole(make, tmp_path):
    (tmp_path / "books").mkdir()
    books = [" ".join(TEXTS[start : start + 20]) for start in (0, 20, 40)]
    for number, book in enumerate(books):
        (tmp_path / "books" / f"{number}.txt").write_text(book)
    (tmp_path / "eval.txt").write_text(TEXTS[39])
    sizes = Sizes(block_bytes=256, long_text_bytes=500, long_document_characters=500)
    filters = [lambda record: TEXTS[59] not in record["text"]]
    made = make(tmp_path / "books", sizes, decontaminate=tmp_path / "eval.txt", filter=filters)
    assert made.shards() == make(books[:1]).shards()


def test_examples_are_judged_by_all_their_texts_and_validation_inputs_stay(make, tmp_path):
    pairs = [{"inputs": f"question {n}", "targets": text} for n, text in enumerate(TEXTS[:6])]
    held_out = write_jsonl(tmp_path / "held_out.jsonl", pairs[:2])
    made = make(
        pairs, objective="seq2seq", chunk_size=256, target_length=256, validation_input=held_out, decontaminate=held_out
    )
    assert [one["skipped"] for one in made.manifest["inputs"]] == [{"contaminated": 2}, {}]


def test_changed_evaluation_text_redoes_the_work(make, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", TEXTS)
    for count in (1, 3):
        evaluation = write_jsonl(tmp_path / "eval.jsonl", TEXTS[:count])
        made = make(corpus, decontaminate=evaluation, output_dir=tmp_path / "out", overwrite=True, keep_work_dir=True)
        assert skipped(made) == {"contaminated": count}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filter": "gopher_qualty"}, "Did you mean gopher_quality"),
        ({"filter": "gopher_quality:min_words=3"}, "Did you mean min_doc_words"),
        ({"filter": "gopher_repetition:dup_line_frac=30"}, 'dup_line_frac is "30"'),
        ({"filter": "language"}, "names no language"),
        ({"filter": "no_such_module:keep"}, "there is no module"),
        ({"filter": "json:lods"}, "Did you mean loads"),
        ({"where": "not " * 3000 + "id"}, "nested too deeply"),
        ({"where": "id" + " - 1" * 300}, "nested too deeply"),
        ({"where": "id %}{% set result = 1"}, "is not an expression"),
        ({"where": "id = 3"}, "is not an expression"),
        ({"where": "meta > 3"}, "line 1: --where cannot be evaluated with meta = "),
        ({"decontaminate": "no-such-file.jsonl"}, "--decontaminate: .*no-such-file"),
        ({"decontaminate_ngram": 8}, "does nothing without --decontaminate"),
        ({"where": "id < 0"}, "60 skipped as where"),
    ],
)
def test_mistakes(make, settings, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        make(RECORDS, **settings)


def test_the_dry_run_estimates_drop_rates(make):
    filters = [is_even, "gopher_repetition:top_2_gram=0,top_3_gram=0,top_4_gram=0"]
    estimate = make(RECORDS, where="id >= 15", filter=filters, dry_run=True).manifest
    (only,) = estimate["inputs"]
    assert only["drop_rates"] == {"where": 15 / 60, f"{__name__}:is_even": 23 / 60, "gopher_repetition": 0}
    assert only["documents"] == 22


def test_english_stop_words_must_be_confirmed_for_another_language(make):
    english = "The miller and his wife have lived with that old river for many long years. " * 5
    german = "Der Müller und seine Frau leben schon viele lange Jahre an diesem alten Fluss. " * 5
    texts = [english, *[german] * 3]
    with pytest.raises(pipeline.SettingsError, match=r"would drop 75% .* English stop words"):
        make(texts, filter="gopher_quality")
    assert skipped(make(texts, filter="gopher_quality:min_stop_words=0")) == {}
    assert "dropped 75% of the documents" in make(texts, filter="gopher_quality:min_stop_words=2").warnings

    texts = [german, *[english] * 3]
    assert "dropped" not in make(texts, filter="gopher_quality").warnings
    with pytest.raises(pipeline.SettingsError, match="would drop 25%"):
        make(texts, filter=["language:en,de", "gopher_quality"])


def test_evaluation_files_of_any_format_are_counted_apart(make, tmp_path):
    folder = tmp_path / "evaluation"
    folder.mkdir()
    pd.DataFrame({"id": [1, 2], "question": TEXTS[:2]}).to_csv(folder / "a.csv", index=False)
    pd.DataFrame({"choices": [["no", TEXTS[1]]], "label": [1]}).to_parquet(folder / "b.parquet")
    (folder / "c.json").write_text(json.dumps({"data": [{"qas": [{"question": TEXTS[2]}]}]}, indent=1))
    (folder / "d.txt").write_text("the quick brown fox jumps over the lazy dog\nanother line\n")
    made = make([*TEXTS, "Look: the quick, brown fox jumps over the lazy dog!"], decontaminate=folder)
    assert [file["hits"] for file in made.manifest["decontamination"]] == [2, 1, 1, 1]
    assert skipped(made) == {"contaminated": 4}


def test_the_example_drops_each_kind_of_noise(tmp_path):
    done = create("--config", "examples/curation/mixture.toml", "--output_dir", tmp_path, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    web, code = Made(tmp_path).manifest["inputs"]
    noise = {"where", "gopher_repetition", "gopher_quality", "contaminated", "duplicate", "near_duplicate"}
    assert web["skipped"].keys() - {"not_sampled"} == noise
    assert code["skipped"]["examples.curation.rules:is_not_generated"] == 1
