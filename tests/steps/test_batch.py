"""A step of one's own: what it does to a batch is counted, and reaches the records."""

import pytest

from pipeline import DataError, SettingsError, steps
from pipeline.common.sizes import Sizes
from pipeline.steps.base import Step
from tests.support import random_documents

TEXTS = random_documents(20)


class Shout(Step):
    def __call__(self, batch):
        batch.drop({position: "odd" for position, text in enumerate(batch.texts) if int(text.split()[0]) % 2})
        batch.rewrite(lambda text: "" if text.startswith("0 ") else text.upper())
        batch.set_field("length", map(len, batch.texts))


@pytest.fixture
def shout(monkeypatch):
    monkeypatch.setitem(steps.NAMED_STEPS, "shout", "cleaning:Shout")
    monkeypatch.setattr("pipeline.steps.cleaning.Shout", Shout, raising=False)


def test_a_step_drops_rewrites_and_sets_a_field(make, shout):
    settings = {"packing": "none", "keep_fields": ["length"]}
    made = make(TEXTS, filter=["shout"], **settings)
    wanted = [{"text": text.upper(), "length": len(text)} for text in TEXTS[2::2]]
    assert made.shards() == make(wanted, **settings).shards()
    assert made.manifest["documents"]["skipped"] == {"empty": 1, "shout": 10}
    assert made.manifest["edited"] == {
        "shout": {"documents": 10, "characters_removed": len(TEXTS[0]), "characters_added": 0}
    }


@pytest.mark.parametrize("sizes", [None, Sizes(block_bytes=64, long_text_bytes=100)], ids=["whole", "in pieces"])
def test_cleaning_counts_the_documents_that_it_changes(make, tmp_path, sizes):
    (tmp_path / "in").mkdir()
    for number, ending in enumerate(["cafÃ©", "café", "ﬁn"]):
        (tmp_path / "in" / f"{number}.txt").write_text("\n".join([*TEXTS, ending]), "utf-8")
    edited = make(tmp_path / "in", sizes, ftfy=True).manifest["edited"]
    assert edited == {"ftfy": {"documents": 2, "characters_removed": 1, "characters_added": 1}}


def test_a_conversation_of_blank_messages_is_a_bad_record_whatever_the_steps(make):
    blank, good = (
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": text}]}
        for text in (" ", "hi")
    )
    for filters in ([], ["gopher_repetition:top_2_gram=0,top_3_gram=0,top_4_gram=0"]):
        with pytest.raises(DataError, match="line 2: the record has nothing to learn"):
            make([good, blank], objective="sft", filter=filters, chunk_size=64)


def test_a_misspelt_field_is_found_in_a_long_text(make, tmp_path):
    (tmp_path / "a.txt").write_text(" ".join(TEXTS))
    with pytest.raises(SettingsError, match='names the field "lang"'):
        make(tmp_path / "a.txt", Sizes(block_bytes=64, long_text_bytes=100), where="lang != 'en'")
