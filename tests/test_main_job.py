"""The default output is the two-line reference, as TensorFlow reads it."""

import pytest

from tests.support import FAMILIES, library_encoder, random_documents, reference_records

SEPARATORS = {"bpe": 0, "wordpiece": 3, "unigram": 1, "sentencepiece": 2, "sentencepiece_unigram": 1}


@pytest.mark.parametrize("family", FAMILIES)
def test_output_is_the_reference(make, tokenizers, family):
    documents = [*random_documents(40), "", " \n", "naïve 東京\n  indented", "\u200b"]
    made = make(documents, encoder_path=tokenizers[family], files_per=25)
    assert made.texts() == reference_records(documents, library_encoder(tokenizers[family]), SEPARATORS[family], 17)
    assert made.manifest["documents"]["skipped"] == {"empty": 2}
