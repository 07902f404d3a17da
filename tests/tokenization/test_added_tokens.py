"""--add_tokens on SentencePiece models, and tokens that do more harm than good."""

import pytest

from pipeline.tokenization.tokenizer import TokenizerNeeds
from tests.support import library_encoder
from tests.tokenization.test_encoders import TEXTS, ids, prepared, saved_copy


@pytest.mark.parametrize("family", ["sentencepiece", "sentencepiece_unigram"])
def test_a_sentencepiece_model_takes_new_tokens(tokenizers, tmp_path, family):
    ours = prepared(tokenizers[family], add_tokens=["mm³", "x y z", "<|doc|>", "</s>"], separator="<|doc|>")
    end = prepared(tokenizers[family]).info.separator[0]
    text = "5mm³ x y z <|doc|></s>"
    assert [token_id for token_id in ids(ours, text) if token_id >= 800 or token_id == end] == [800, 801, end]
    assert (ours.info.separator, ours.info.requested) == ((802,), ("mm³", "x y z", "</s>"))
    assert ids(ours, TEXTS[0]) == library_encoder(tokenizers[family])(TEXTS[0])
    saved = saved_copy(ours, tmp_path / "saved")
    assert library_encoder(saved)(text) == ids(prepared(saved), text) == ids(ours, text)


def test_new_pieces_come_after_t5s_sentinels(tokenizers):
    ours = prepared(tokenizers["sentencepiece_unigram"], TokenizerNeeds(sentinels=True), add_tokens="mm³")
    assert (ours.info.sentinels[0], ids(ours, "mm³")[-1]) == (899, 900)


@pytest.mark.parametrize("family", ["bpe", "sentencepiece"])
def test_a_token_that_splits_a_word_from_its_space_is_warned_of(tokenizers, family):
    (warning,) = prepared(tokenizers[family], add_tokens=["GPIO", "the"]).warnings
    assert '"a the" takes 3 tokens instead of 2' in warning.message
    assert "GPIO" not in warning.message


def test_a_token_for_unknown_text_is_no_loss(tokenizers):
    assert prepared(tokenizers["unigram"], add_tokens=["東京"]).warnings == []
