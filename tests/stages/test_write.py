import pytest

from tests.support import random_documents

RECORDS = [{"text": text, "title": text[:9]} for text in random_documents(120, words=(1, 30))]
SFT = {"objective": "sft", "prompt_field": "title", "completion_field": "text", "on_too_long": "truncate"}
SEQ2SEQ = {"objective": "seq2seq", "inputs_field": "text", "targets_field": "title", "on_too_long": "truncate"}
LAYOUTS = {
    "concat": ("bpe", {"remainder": "keep"}),
    "padded": ("bpe", {"remainder": "pad"}),
    "best_fit": ("bpe", {"packing": "best_fit"}),
    "whole": ("bpe", {"packing": "none"}),
    "sft": ("bpe", SFT),
    "sft, unpacked": ("bpe", SFT | {"packing": "none"}),
    "seq2seq": ("bpe", SEQ2SEQ),
    "seq2seq, packed": ("bpe", SEQ2SEQ | {"packing": "best_fit"}),
    "span_corruption": ("sentencepiece_unigram", {"objective": "span_corruption"}),
    "mlm": ("wordpiece", {"objective": "mlm"}),
}


@pytest.mark.parametrize(("family", "settings"), LAYOUTS.values(), ids=LAYOUTS)
def test_records_do_not_depend_on_shards_reads_or_blocks(make, tokenizers, monkeypatch, family, settings):
    monkeypatch.setattr("pipeline.stages.pack.MAX_GROUP_TOKENS", 1000)
    settings = settings | {"encoder_path": tokenizers[family], "chunk_size": 48}
    whole = make(RECORDS, **settings)
    monkeypatch.setattr("pipeline.stages.write.segments._READ_TOKENS", 300)
    monkeypatch.setattr("pipeline.stages.write.stage._BLOCK_TOKENS", 100)
    monkeypatch.setattr("pipeline.stages.pack._SPOOL_PIECES", 9)
    for module in ("packing", "mlm"):
        monkeypatch.setattr(f"pipeline.objectives.{module}.ASSEMBLED_TOKENS", 400)
    cut = make(RECORDS, files_per=11, **settings)
    assert len(cut.shards()) > 3
    assert b"".join(cut.shards().values()) == b"".join(whole.shards().values())
    assert cut.manifest["tokens"] == whole.manifest["tokens"]
