"""Documents keep their ids and columns through every stage, and an objective is one class and one table line."""

import numpy as np
import pytest

from pipeline.common.documents import TEXT_COLUMN, Column, Feature, Schema
from pipeline.common.ragged import Ragged
from pipeline.common.sizes import Sizes
from pipeline.objectives import OBJECTIVES, packing
from pipeline.objectives.base import Display, Objective, Tokenized
from tests.support import library_encoder, random_documents, write_jsonl

DOCUMENTS = random_documents(90, words=(1, 12))
LENGTH = 24


class Traced(Objective):
    """Packs documents, and writes each segment's id and columns beside it."""

    display = Display("Traced", "nothing")
    has_length_limit = True
    is_plain_text = False

    def set_up(self):
        self.packs = True

    def columns(self):
        return Schema((self.token_column("text"), Column("negated", "<i4")), (Column("weight", "<f4"),))

    def tokenize(self, prepared):
        text = self.tokenizer.encode(prepared, self.token_dtype)
        negated = Ragged(-text.values.astype(np.int32), text.offsets)
        return Tokenized(
            {"text": text, "negated": negated, "weight": np.array(list(map(len, prepared))) / 2}, text.lengths
        )

    def pack(self, documents, key, counters):
        return packing.gather(documents, packing.best_fit(documents.tokens, self.chunk_size), self.sizes)

    @property
    def features(self):
        text = Feature(None, token_ids=True, counted=True)
        return {"text": text, "weight": Feature(None, "float32")} | dict.fromkeys(
            ("negated", "input_split", "index"), Feature(None)
        )

    def build_features(self, records, key, counters):
        columns = {name: records.segments.column(name) for name in ("text", "negated")}
        features = {name: Ragged(column.values, column.offsets[records.firsts]) for name, column in columns.items()}
        rows = records.segments.rows
        return features | {
            name: Ragged(rows[name].copy(), records.firsts) for name in ("weight", "input_split", "index")
        }


@pytest.mark.parametrize(
    "settings", [{}, {"shuffle": True, "dedupe": True, "repeat": 1.5, "validation_fraction": 0.2}], ids=str
)
def test_each_segments_id_leads_back_to_its_line_and_its_columns_are_that_lines(
    make, tokenizers, tmp_path, monkeypatch, settings
):
    monkeypatch.setitem(OBJECTIVES, "traced", Traced)
    files = [["", *DOCUMENTS[start : start + 40], " ", DOCUMENTS[0]] for start in (0, 30, 60)]
    for number, lines in enumerate(files):
        write_jsonl(tmp_path / f"in/{number}.jsonl", lines)
    sizes = Sizes(bucket_bytes=2000, sort_task_bytes=4000, fan_out=3, max_group_tokens=400)
    made = make(tmp_path / "in", sizes, objective="traced", chunk_size=LENGTH, **settings)
    encode, seen = library_encoder(tokenizers["bpe"]), set()
    for record in (record for split in made.manifest["splits"] for record in made.records(split)):
        ids = list(zip(record["input_split"], record["index"], strict=True))
        lines = [files[file][line] for file, line in ids]
        assert record["text"] == [token for line in lines for token in encode(line)]
        assert record["negated"] == [-token for token in record["text"]]
        assert record["weight"] == [len(line) / 2 for line in lines]
        seen.update(ids)
    assert len(seen) == made.manifest["documents"]["kept"] > 40


class WithText(Objective):
    """Writes each document's text, as bytes, beside its tokens."""

    display = Display("With text", "nothing")
    carries_text = True

    @property
    def features(self):
        return {"text": Feature(None, token_ids=True, counted=True), "utf8": Feature(None)}

    def build_features(self, records, key, counters):
        return {"text": records.segments.column("text"), "utf8": records.segments.column(TEXT_COLUMN.name)}


def test_cleaned_text_travels_through_the_stages_as_a_column(make, tokenizers, monkeypatch):
    monkeypatch.setitem(OBJECTIVES, "with_text", WithText)
    sizes = Sizes(bucket_bytes=2000, sort_task_bytes=4000, fan_out=3)
    made = make([*DOCUMENTS, "cafÃ©", "café"], sizes, objective="with_text", ftfy=True, dedupe=True, shuffle=True)
    encode = library_encoder(tokenizers["bpe"])
    texts = {bytes(record["utf8"]).decode(): record["text"] for record in made.records()}
    assert texts == {text: [*encode(text), 0] for text in [*DOCUMENTS, "café"]}
