import numpy as np
import pytest

from pipeline import SettingsError
from pipeline.objectives.span_corruption import span_shape
from tests.support import library_encoder, random_documents, reference_records

DOCUMENTS = random_documents(300)
SENTINELS = list(range(899, 799, -1))


@pytest.mark.parametrize(
    ("given", "raw", "targets"),
    [((512, 0.15, 3), 568, 114), ((64, 0.2, 2), 70, 22), ((64, 0.2, 1), 63, 27), ((128, 0.5, 3), 190, 128)],
)
def test_lengths_are_t5s(given, raw, targets):
    found, noise, spans = span_shape(*given)
    assert (found, found - noise + spans + 1, noise + spans + 1) == (raw, given[0], targets)


def merged(record):
    assert record["inputs"][-1] == record["targets"][-1] == 1
    spans = {}
    for token in record["targets"][:-1]:
        if token in SENTINELS:
            span = spans[token] = []
        else:
            span.append(token)
    assert all(spans.values())
    assert list(spans) == [token for token in record["inputs"] if token in SENTINELS] == SENTINELS[: len(spans)]
    return [one for token in record["inputs"][:-1] for one in spans.get(token, [token])]


@pytest.mark.parametrize("family", ["unigram", "sentencepiece_unigram"])
@pytest.mark.parametrize(("chunk_size", "raw", "targets"), [(512, 568, 114), (16, 17, 5)])
def test_merging_gives_the_stream_back(make, tokenizers, family, chunk_size, raw, targets):
    made = make(DOCUMENTS, encoder_path=tokenizers[family], objective="span_corruption", chunk_size=chunk_size)
    records = made.records()
    assert {(len(record["inputs"]), len(record["targets"])) for record in records} == {(chunk_size, targets)}
    assert list(map(merged, records)) == reference_records(DOCUMENTS, library_encoder(tokenizers[family]), 1, raw)
    assert made.manifest["tokenizer"]["vocab_size"] == 900


def test_shapes_hold_with_parsed_padding_and_spans_differ(make, tokenizers):
    documents = [text.replace(" a ", " <pad> ") for text in DOCUMENTS]
    settings = {"encoder_path": tokenizers["unigram"], "objective": "span_corruption", "on_special_token": "parse"}
    records, reseeded = (make(documents, chunk_size=64, seed=seed, **settings).records() for seed in (0, 1))
    assert any(0 in record["inputs"] for record in records)
    expected = reference_records(documents, library_encoder(tokenizers["unigram"], parse=True), 1, 70)
    assert list(map(merged, records)) == list(map(merged, reseeded)) == expected
    assert records != reseeded
    # Three stretches of kept text share 60 tokens evenly, on average.
    assert np.mean([record["inputs"].index(899) for record in records]) == pytest.approx(60 / 3, rel=0.15)


@pytest.mark.parametrize(
    ("family", "chunk_size", "message"),
    [("unigram", 2048, "needs 114 sentinels"), ("bpe", 64, "has 0"), ("unigram", 3, "0 spans")],
)
def test_what_cannot_work_is_refused_up_front(make, tokenizers, family, chunk_size, message):
    with pytest.raises(SettingsError, match=message):
        make(DOCUMENTS, encoder_path=tokenizers[family], objective="span_corruption", chunk_size=chunk_size)
