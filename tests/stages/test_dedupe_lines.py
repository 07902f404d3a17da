"""--dedupe_lines, against the same job without the flag, on text from which a plain loop has taken the lines."""

import random
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from pipeline import Config, DataError, SettingsError
from pipeline.common.sizes import Sizes
from pipeline.runtime.token_files import TokenFileReader
from pipeline.stages.dedupe_lines.texts import LINE_KEYS, LINE_PLACES, ReadTexts
from pipeline.stages.dedupe_lines.tokenize import TokenizeTexts
from tests.support import library_encoder, random_documents, write_jsonl

LEAST = 12
SMALL = Sizes(
    min_range_bytes=3000,
    block_bytes=500,
    batch_characters=600,
    token_file_bytes=2500,
    bucket_bytes=1500,
    sort_task_bytes=3000,
    fan_out=4,
    many_tasks=3,
)


def pages(count, seed=0):
    """Pages of their own lines, shared lines, and short or blank ones."""
    rng = random.Random(seed)
    shared = [*random_documents(25, 99, words=(1, 6)), "", "Home", "é" * (LEAST - 1), "é" * LEAST, " " * LEAST]
    own = iter(random_documents(4 * count, seed, words=(2, 9)))
    lines = ([next(own) if rng.random() < 0.4 else rng.choice(shared) for _ in range(4)] for _ in range(count))
    return ["\n".join(page) for page in lines if "".join(page).strip()]


def reference(texts, seen=()):
    seen = set(seen)
    left = []
    for text in texts:
        lines = text.split("\n")
        left.append("\n".join(line for line in lines if len(line) < LEAST or line not in seen))
        seen.update(lines)
    return left


PAGES = pages(120)
LEFT = reference(PAGES)
EMPTIED = [number for number, text in enumerate(LEFT) if not text.strip()]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"dedupe": True, "near_dedupe": True, "minimum_size": 9, "shuffle": True, "validation_fraction": 0.2},
        {"packing": "none", "keep_fields": ["site"], "split_key": "site", "validation_fraction": 0.3},
        {"objective": "mlm"},
        {"objective": "span_corruption"},
    ],
    ids=str,
)
def test_the_dataset_is_that_of_the_text_without_its_repeated_lines(make, tokenizers, settings):
    family = {"mlm": "wordpiece", "span_corruption": "unigram"}.get(settings.get("objective"), "bpe")
    settings = {**settings, "encoder_path": tokenizers[family]}

    def records(texts):
        return [{"text": text, "site": number // 5} for number, text in enumerate(texts)]

    made = make(records(PAGES), SMALL, dedupe_lines=LEAST, **settings)
    expected = make(records(LEFT), **settings)
    assert made.shards() == expected.shards()
    assert made.manifest["tokens"] == expected.manifest["tokens"]
    for name in ("text_bytes", "tokenized", "document_lengths"):
        assert made.manifest["statistics"][name] == expected.manifest["statistics"][name]
    (own,), (other,) = made.manifest["inputs"], expected.manifest["inputs"]
    assert own["skipped"].pop("dedupe_lines") == other["skipped"].pop("empty") == len(EMPTIED) > 3
    for name in ("read", "skipped", "documents", "text_bytes", "tokenized", "tokens"):
        assert own[name] == other[name]


def test_the_bytes_do_not_depend_on_the_files_the_sizes_or_the_workers(make, tmp_path):
    for number, start in enumerate(range(0, len(PAGES), 17)):
        write_jsonl(tmp_path / f"in/{number}.jsonl", PAGES[start : start + 17])
    whole = make(PAGES, dedupe_lines=LEAST)
    cut = make(tmp_path / "in", replace(SMALL, many_token_files=2, prefix_digits=1), dedupe_lines=LEAST, processes=2)
    assert cut.shards() == whole.shards()
    assert cut.manifest["documents"] == whole.manifest["documents"]


@pytest.mark.parametrize(("output_format", "minimum_size"), [("jsonl", 0), ("parquet", 9)])
def test_tokenizing_the_text_output_gives_the_shards_of_one_run(make, output_format, minimum_size):
    records = [{"text": text, "page": number} for number, text in enumerate(PAGES)]
    curation = {"dedupe_lines": LEAST, "near_dedupe": True, "shuffle": True, "minimum_size": minimum_size}
    as_text = {"objective": "text", "output_format": output_format, "chunk_size": None, "keep_fields": ["page"]}
    written = make(records, SMALL, **curation, **as_text)
    assert all(row["text"] == LEFT[row["page"]] for row in written.records())
    assert make(written.folder).shards() == make(records, **curation).shards()


def test_what_counts_as_a_repeated_line(make, tokenizers):
    before_and_after = [
        ("twice\nshort\nabcd\ntwice", "twice\nshort\nabcd\ntwice"),
        ("twice\none\ntwice\nabcd\n", "one\nabcd\n"),
        ("short\r\nabcd\r\nfresh\r\n", "abcd\r\nfresh\r\n"),
        ("Short\n short\nfresh", "Short\n short"),
    ]
    made = make([before for before, _ in before_and_after], dedupe_lines=5, packing="none")
    encode = library_encoder(tokenizers["bpe"])
    assert made.texts() == [[*encode(after), 0] for _, after in before_and_after]


def test_a_corpus_may_have_no_line_that_is_long_enough_or_no_document(make):
    assert make(PAGES, dedupe_lines=5000).shards() == make(PAGES).shards()
    with pytest.raises(DataError, match="no document is left"):
        make([" "], dedupe_lines=LEAST)


def test_validation_input_stays_whole_and_its_lines_leave_training(make, tmp_path):
    held_out = pages(15, seed=1)
    settings = {"validation_input": write_jsonl(tmp_path / "held_out.jsonl", held_out)}
    left = reference(PAGES, seen="\n".join(held_out).split("\n"))
    assert left != LEFT and reference(held_out) != held_out
    assert make(PAGES, SMALL, dedupe_lines=LEAST, **settings).shards() == make(left, **settings).shards()


def test_a_line_of_a_filtered_document_is_not_an_earlier_one(make):
    records = [{"text": text, "keep": number % 2} for number, text in enumerate(PAGES)]
    assert make(records, dedupe_lines=LEAST, where="keep").shards() == make(reference(PAGES[1::2])).shards()


def test_a_long_text_is_tokenized_in_pieces_after_its_lines_are_removed(make, tmp_path):
    texts = [PAGES[0], "\n".join([*PAGES, *random_documents(200)]), *PAGES[:9]]
    (tmp_path / "in").mkdir()
    for number, text in enumerate(texts):
        (tmp_path / f"in/{number:02}.txt").write_text(text)
    sizes = Sizes(block_bytes=4096, long_text_bytes=8192, long_document_characters=8192, piece_characters=8192)
    assert make(tmp_path / "in", sizes, dedupe_lines=LEAST).shards() == make(reference(texts)).shards()
    with pytest.raises(DataError, match=r"01\.txt.*--dedupe_lines needs it whole"):
        make(tmp_path / "in", sizes, dedupe_lines=LEAST, max_record_bytes=20_000)


def test_every_edit_and_every_skipped_document_is_accounted_for(make):
    made = make(PAGES, SMALL, dedupe_lines=LEAST, provenance=True, remainder="keep", minimum_size=6)
    edits = made.manifest["edited"]["dedupe_lines"]
    assert edits["documents"] == sum(before != after for before, after in zip(PAGES, LEFT, strict=True))
    assert edits["characters_removed"] == len("".join(PAGES)) - len("".join(LEFT))
    samples = [sample["record"] for sample in made.manifest["dropped_samples"] if sample["reason"] == "dedupe_lines"]
    assert samples == EMPTIED[:3]

    def outcomes(dataset):
        paths = sorted((dataset.folder / "dataset.documents").glob("*.parquet"))
        rows = [row for path in paths for row in pq.read_table(path).to_pylist()]
        return [(row["line"], row["status"].replace("empty", "dedupe_lines"), row["places"]) for row in rows]

    assert outcomes(made) == outcomes(make(LEFT, provenance=True, remainder="keep", minimum_size=6))
    assert [line - 1 for line, status, _ in outcomes(made) if status == "dedupe_lines"] == EMPTIED


def test_no_task_holds_all_the_keys_of_a_line_that_every_document_has(make, monkeypatch):
    held = []
    read_rows = TokenFileReader.rows

    def rows(reader, slices):
        found = read_rows(reader, slices)
        if reader.schema in (LINE_KEYS, LINE_PLACES):
            held.append(found.nbytes)
        return found

    monkeypatch.setattr(TokenFileReader, "rows", rows)
    texts = [f"{number}\nAll rights reserved." for number in range(1500)]
    made = make(texts, replace(SMALL, token_file_bytes=1 << 20), dedupe_lines=LEAST)
    assert made.shards() == make(reference(texts)).shards()
    assert max(held) <= SMALL.sort_task_bytes < len(texts) * LINE_PLACES.row.itemsize / 5


def test_an_interrupted_run_goes_on_without_reading_or_tokenizing_again(make, tmp_path, monkeypatch):
    settings = {"dedupe_lines": LEAST, "output_dir": tmp_path / "resumed"}
    corpus = write_jsonl(tmp_path / "pages.jsonl", PAGES)
    tokenize = TokenizeTexts.run
    done = []

    def run(stage, context, task, output):
        if len(done) == 2 and ReadTexts.run:
            raise KeyboardInterrupt
        done.append(task.slice.path)
        return tokenize(stage, context, task, output)

    monkeypatch.setattr(TokenizeTexts, "run", run)
    with pytest.raises(KeyboardInterrupt):
        make(corpus, SMALL, **settings)
    monkeypatch.setattr(ReadTexts, "run", None)
    assert make(corpus, SMALL, **settings).shards() == make(LEFT).shards()
    assert len(done) == len(set(done)) > 2


def test_the_dry_run_allows_for_the_text_on_disk(make):
    settings = {"dry_run": True, "keep_work_dir": True}
    plain, with_text = (make(PAGES, dedupe_lines=least, **settings).manifest for least in (0, LEAST))
    assert with_text["peak_disk_bytes"] - plain["peak_disk_bytes"] > len("".join(PAGES))


@pytest.mark.parametrize("objective", ["sft", "seq2seq", "classification"])
def test_objectives_that_do_not_read_plain_text_refuse_it(objective):
    with pytest.raises(SettingsError, match=f"--dedupe_lines does not apply to --objective {objective}"):
        Config(input_dir="corpus", objective=objective, dedupe_lines=LEAST)
