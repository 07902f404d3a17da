import pytest

from pipeline.common.sizes import Sizes
from pipeline.datasets.containers.base import Container
from pipeline.runtime.token_files import TokenFileReader
from tests.support import random_documents, read_with_arrow

RECORDS = [
    {"text": text, "title": text[:9], "words": text.split(), "ner_tags": [len(word) % 4 for word in text.split()]}
    | {"answers": [{"text": text[-5:], "answer_start": len(text) - len(text[-5:])}]}
    | {"entity_list": [{"type": text[0], "char_span": [0, 3]}], "relation_list": []}
    for text in random_documents(120, words=(1, 30))
]
SFT = {"objective": "sft", "prompt_field": "title", "completion_field": "text", "on_too_long": "truncate"}
SEQ2SEQ = {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title", "on_too_long": "truncate"}
TAGGING = {"objective": "token_classification", "words_field": "words"}
SENTENCES = {"objective": "sentence_classification", "sentences_field": "words"}
LAYOUTS = {
    "concat": ("bpe", {"remainder": "keep"}),
    "padded": ("bpe", {"remainder": "pad"}),
    "padded, selected": ("bpe", {"remainder": "pad", "validation_fraction": 0.3, "repeat": 1.5}),
    "best_fit": ("bpe", {"packing": "best_fit"}),
    "whole": ("bpe", {"packing": "none"}),
    "sft": ("bpe", SFT),
    "sft, unpacked": ("bpe", SFT | {"packing": "none"}),
    "seq2seq": ("bpe", SEQ2SEQ),
    "seq2seq, packed": ("bpe", SEQ2SEQ | {"packing": "best_fit"}),
    "span_corruption": ("sentencepiece_unigram", {"objective": "span_corruption"}),
    "mlm": ("wordpiece", {"objective": "mlm"}),
    "classification": ("wordpiece", {"objective": "classification", "label_field": "title", "on_too_long": "truncate"}),
    "tagging": ("wordpiece", TAGGING | {"on_too_long": "split", "keep_fields": ["title"]}),
    "answers": ("wordpiece", {"objective": "question_answering", "question_field": "title", "context_field": "text"}),
    "relations": ("wordpiece", {"objective": "relation_extraction"}),
    "sentences": ("wordpiece", SENTENCES | {"on_too_long": "truncate"}),
}


@pytest.mark.parametrize(("family", "settings"), LAYOUTS.values(), ids=LAYOUTS)
def test_records_do_not_depend_on_shards_reads_or_blocks(make, tokenizers, family, settings):
    settings = settings | {"encoder_path": tokenizers[family], "chunk_size": 48}
    whole = make(RECORDS, Sizes(max_group_tokens=1000), **settings)
    sizes = Sizes(
        max_group_tokens=1000,
        read_tokens=300,
        block_tokens=100,
        packed_file_segments=9,
        packed_batch_tokens=400,
        max_gap_bytes=50,
    )
    cut = make(RECORDS, sizes, files_per=11, **settings)
    assert len(cut.shards()) > 3
    assert b"".join(cut.shards().values()) == b"".join(whole.shards().values())
    assert cut.manifest["tokens"] == whole.manifest["tokens"]


@pytest.mark.parametrize(
    "settings",
    [
        {"packing": "none"},
        {"packing": "none", "dedupe": True},
        {"repeat": 1.5, "max_tokens": 9001},
        {"remainder": "pad"},
    ],
    ids=str,
)
def test_a_small_shard_reads_few_rows_but_its_own(make, monkeypatch, settings):
    documents = random_documents(600, words=(1, 5))
    whole = make(documents, **settings)
    read_rows = TokenFileReader.rows
    counts = []

    def counting(reader, slices):
        counts.append(sum(token_slice.documents for token_slice in slices))
        return read_rows(reader, slices)

    monkeypatch.setattr(TokenFileReader, "rows", counting)
    cut = make(documents, Sizes(packed_file_segments=16), files_per=8, **settings)
    assert len(cut.shards()) > 30
    assert sum(counts) < 12 * len(documents)
    assert b"".join(cut.shards().values()) == b"".join(whole.shards().values())


@pytest.mark.parametrize("name", ["sft", "seq2seq, packed", "span_corruption", "mlm", "classification"])
def test_every_objective_can_be_curated(make, tokenizers, name):
    family, settings = LAYOUTS[name]
    settings = settings | {"encoder_path": tokenizers[family], "chunk_size": 48}
    records = [
        {"text": text, "title": text[:9], "score": number % 3}
        for number, text in enumerate(random_documents(60, words=(20, 30)))
    ]
    good = [record for record in records if record["score"]]
    near_copies = [record | {"text": record["text"] + " !"} for record in good[:5]]
    curated = make([*records, *near_copies], where="score > 0", near_dedupe=True, **settings)
    skipped = curated.manifest["documents"]["skipped"]
    assert (skipped["where"], skipped["near_duplicate"]) == (20, 5)
    assert curated.shards() == make(good, **settings).shards()


WHOLE = {"output_format": "megatron", "chunk_size": None}
CLUSTERED = [*random_documents(400, words=(1, 3)), *random_documents(30, seed=1, words=(150, 200))]


@pytest.mark.parametrize("settings", [{}, {"shuffle_records": True}, {"dedupe": True}, {"num_shards": 5}], ids=str)
def test_shards_are_even_in_size_where_long_documents_cluster(make, monkeypatch, tmp_path, settings):
    monkeypatch.setattr(Container, "shard_bytes", 8000)
    made = make(CLUSTERED, **WHOLE | settings)
    sizes = list(map(len, made.shards().values()))
    assert len(sizes) == settings.get("num_shards", -(-sum(sizes) // 8000)) > 2
    longest = 2 * max(map(len, made.texts()))
    assert all(abs(size - sum(sizes) / len(sizes)) <= longest for size in sizes)
    small_files = Sizes(token_file_bytes=900, batch_characters=300, min_range_bytes=2000, bucket_bytes=9000)
    assert make(CLUSTERED, small_files, processes=2, **WHOLE | settings).shards() == made.shards()


def test_a_very_long_document_leaves_no_tiny_shard_and_typed_flags_win(make, monkeypatch):
    monkeypatch.setattr(Container, "shard_bytes", 1000)
    documents = ["a", "b", *random_documents(1, words=(2000, 2000)), "c", "d"]

    def records(**settings):
        return [shard["records"] for shard in make(documents, **WHOLE | settings).manifest["splits"]["train"]["shards"]]

    assert records() == [5]
    assert records(num_shards=4) == [2, 1, 1, 1]
    assert records(files_per=2) == [2, 2, 1]
    assert records(files_per=100_000) == [5]


def test_kept_fields_count_towards_a_shards_size(make, monkeypatch):
    monkeypatch.setattr(Container, "shard_bytes", 10_000)
    records = [{"text": f"{number}", "page": "x" * (1000 if number < 50 else 1)} for number in range(100)]
    made = make(
        records, objective="text", output_format="jsonl", keep_fields=["page"], chunk_size=None, encoder_path=None
    )
    assert max(map(len, made.shards().values())) < 12_000


def test_packed_records_are_cut_evenly_too(make, monkeypatch):
    monkeypatch.setattr(Container, "shard_bytes", 8000)
    settings = {"trainer": "transformers", "packing": "best_fit", "chunk_size": 64}
    made = make(CLUSTERED, Sizes(packed_file_segments=50, packed_batch_tokens=400), **settings)
    tokens = [sum(len(row["input_ids"]) for row in read_with_arrow(path)) for path in made.shard_paths()]
    assert len(tokens) > 2 and max(tokens) - min(tokens) <= 2 * 64
    assert make(CLUSTERED, **settings).shards() == made.shards()
