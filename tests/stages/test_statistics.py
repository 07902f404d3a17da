import random
from collections import Counter

import pytest

from pipeline.common.sizes import Sizes
from pipeline.stages.statistics import LiteralFinder
from tests.support import random_documents, write_jsonl

LITERALS = ["<s>", "</s>", "<|end|>", "[PAD]", "¶", "$"]


@pytest.mark.parametrize("seed", range(20))
def test_literals_are_counted_as_str_count_does_wherever_the_text_is_cut(seed):
    rng = random.Random(seed)
    parts = [*LITERALS, *(literal[:-1] for literal in LITERALS), "x" * 9]
    text = "".join(rng.choices(parts, k=rng.choice([1, 3, 40])))
    finder, expected, data = (
        LiteralFinder(LITERALS),
        +Counter({one: text.count(one) for one in LITERALS}),
        text.encode(),
    )
    for cut in range(len(data) + 1):
        assert finder.count(data[:cut]) + finder.count(data[cut:], data[:cut]) == expected


def test_the_commonest_tokens_are_exact_at_first_and_then_close(make):
    documents = random_documents(3000)
    made = make(documents, remainder="keep")
    true = Counter(token for text in made.texts() for token in text)
    exact = make(
        documents, Sizes(batch_characters=1, exactly_counted_tokens=true.total()), remainder="keep", num_shards=1
    ).manifest["statistics"]["commonest_tokens"]
    assert exact == [[token, true[token]] for token, _ in exact]
    sampled = make(documents, Sizes(batch_characters=1, exactly_counted_tokens=0)).manifest["statistics"][
        "commonest_tokens"
    ]
    assert sampled != exact
    assert [count for _, count in sampled[:5]] == pytest.approx([true[token] for token, _ in sampled[:5]], rel=0.2)


@pytest.mark.parametrize(
    "settings",
    [{"weights": [1, 1]}, {"repeat": [0.05, 3]}, {"max_tokens": 900}, {"dedupe": True, "shuffle_records": True}],
    ids=str,
)
def test_the_statistics_describe_what_is_written(make, tokenizers, tmp_path, settings):
    large = write_jsonl(tmp_path / "large.jsonl", random_documents(200) * 2)
    small = write_jsonl(tmp_path / "small.jsonl", [f"Привет {number} water" for number in range(20)])
    made = make(input_dir=[large, small], encoder_path=tokenizers["wordpiece"], packing="none", **settings)
    statistics = made.manifest["statistics"]
    written = Counter(token for text in made.texts() for token in text)
    assert statistics["commonest_tokens"] == [[token, written[token]] for token, _ in statistics["commonest_tokens"]]
    assert statistics["commonest_tokens"][0][1] == max(written.values())
    assert statistics["unknown_tokens"] == written[made.manifest["tokenizer"]["roles"]["unk"]]
    lengths = Counter(2 ** (len(text).bit_length() - 1) for text in made.texts())
    assert dict(statistics["document_lengths"]) == lengths
