from collections import Counter

import numpy as np
import pytest

from pipeline import SettingsError
from tests import tiny_tokenizers as tiny
from tests.support import library_encoder, random_documents

PAD, UNK, CLS, SEP, MASK = range(5)
DOCUMENTS = [*random_documents(400, words=(1, 200)), "Привет " * 50, "x " * 400]


@pytest.fixture
def mlm(make, tokenizers):
    return lambda documents=DOCUMENTS, **settings: make(
        documents, **{"encoder_path": tokenizers["wordpiece"], "objective": "mlm", "chunk_size": 128} | settings
    )


def predictions(record):
    count = int(sum(record["masked_lm_weights"]))
    assert record["masked_lm_weights"] == [1] * count + [0] * (20 - count)
    return dict(zip(record["masked_lm_positions"][:count], record["masked_lm_ids"], strict=False))


def unmasked(record):
    originals = predictions(record)
    return [originals.get(at, token) for at, token in enumerate(record["input_ids"][: sum(record["input_mask"])])]


def pair(record):
    tokens = unmasked(record)
    middle, padding = tokens.index(SEP), [0] * (128 - len(tokens))
    assert (tokens[0], tokens[-1], tokens.count(SEP)) == (CLS, SEP, 2)
    assert record["segment_ids"] == [0] * (middle + 1) + [1] * (len(tokens) - middle - 1) + padding
    assert record["input_ids"][len(tokens) :] == padding
    assert 1 < middle < len(tokens) - 2
    return tokens[1:middle], tokens[middle + 1 : -1]


def test_pairs_hold_every_token_in_order(mlm, tokenizers):
    made, encode = mlm(), library_encoder(tokenizers["wordpiece"])
    documents, stream, records = ["".join(map(chr, encode(text))) for text in DOCUMENTS], "", made.records()
    for record in records:
        first, second = ("".join(map(chr, half)) for half in pair(record))
        assert any((second if record["next_sentence_labels"][0] else first + second) in one for one in documents)
        stream += first + ("" if record["next_sentence_labels"][0] else second)
    assert stream == "".join(documents)
    assert 0.45 < np.mean([record["next_sentence_labels"] for record in records]) < 0.7
    assert made.manifest["tokens"]["written"] == sum(sum(record["input_mask"]) for record in records)


def test_pairs_are_cut_between_sentences(mlm, tokenizers):
    full_stop = library_encoder(tokenizers["wordpiece"])(".")
    documents = [
        " ".join(f"{text.replace('.', '').replace('?', '')}." for text in random_documents(20, n, (2, 6)))
        for n in range(20)
    ]
    assert all(half[-1:] == full_stop for record in mlm(documents).records() for half in pair(record)[:1])


@pytest.mark.parametrize("whole_words", [False, True])
def test_rates(mlm, whole_words):
    fates, candidates = Counter(), 0
    for record in mlm(whole_word_mask=whole_words).records():
        candidates += sum(token > MASK for token in unmasked(record))
        assert list(predictions(record)) == sorted(predictions(record))
        for at, original in predictions(record).items():
            now = record["input_ids"][at]
            assert original > MASK
            assert now >= MASK
            fates["masked" if now == MASK else "kept" if now == original else "random"] += 1
    assert fates.total() / candidates == pytest.approx(0.15, abs=0.003)
    assert [fates[fate] / fates.total() for fate in ("masked", "kept", "random")] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.012
    )


def test_whole_words_are_masked_together(mlm):
    continuing = {n for token, n in tiny.wordpiece_spec()["model"]["vocab"].items() if token.startswith("##")}

    def split_words(made):
        return sum(
            (at in predictions(record)) != (at - 1 in predictions(record))
            for record in made.records()[:100]
            for tokens in [unmasked(record)]
            for at in range(2, len(tokens))
            if tokens[at] in continuing and tokens[at - 1] > MASK
        )

    assert split_words(mlm(whole_word_mask=True)) == 0 < split_words(mlm())


def test_a_repeat_gets_fresh_masks(mlm):
    records = mlm(["the water is cold and the air is warm and the day is long"], repeat=10).records()
    assert len({tuple(unmasked(record)) for record in records}) == 1
    assert len({tuple(record["masked_lm_positions"]) for record in records}) > 7


def test_a_tokenizer_without_a_mask_token(mlm, tokenizers):
    with pytest.raises(SettingsError, match=r"\[MASK\]"):
        mlm(encoder_path=tokenizers["bpe"])


def test_other_families_keep_the_whole_documents_ids(mlm, tmp_path):
    folder = tiny.save(tmp_path / "model", tiny.sentencepiece_model(control_symbols=["<mask>"], byte_fallback=False))
    text = "The water is cold.The air is warm。It rains!\n" * 30
    stream = []
    for record in mlm([text], encoder_path=folder).records():
        tokens = unmasked(record)[1:-1]
        middle = tokens.index(2)
        stream += tokens[:middle] + ([] if record["next_sentence_labels"][0] else tokens[middle + 1 :])
    assert stream == library_encoder(folder)(text)
