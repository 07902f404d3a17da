"""--near_dedupe: the signatures, the clusters, and whole runs."""

import random
import string

import numpy as np
import pytest

import pipeline
from pipeline import SettingsError
from pipeline.common.sizes import Sizes
from pipeline.runtime.job import load_context
from pipeline.runtime.token_files import TokenFileReader
from pipeline.stages.dedupe import KEYS, REASONS, DropKeys
from pipeline.stages.near_dedupe import LINKS, flattened
from pipeline.stages.tokenize.minhash import MinHash, RunningMinHash
from tests.saved_job import SavedJob
from tests.support import Made, library_encoder, run_with_sizes, write_jsonl

# Several passes of each sort, and many blocks for the clusters.
SMALL = Sizes(
    block_bytes=2000,
    batch_characters=2000,
    token_file_bytes=6000,
    bucket_bytes=6000,
    sort_task_bytes=9000,
    fan_out=6,
    queues_per_level=2,
)
LATIN = ["".join(random.Random(n).choices(string.ascii_lowercase, k=2 + n % 19)) for n in range(5000)]
HAN = [chr(code) for code in range(0x4E00, 0x5A00)]
THAI = [chr(code) for code in range(0x0E01, 0x0E2F)]


def jaccard(first, second):
    first, second = ({tuple(words[at : at + 5]) for at in range(len(words) - 4)} for words in (first, second))
    return len(first & second) / len(first | second)


def bands(texts, threshold=0.8):
    return MinHash(threshold).bands(texts, np.arange(1, len(texts) + 1, dtype=np.uint64))


def share_found(similarity, pairs, alphabet=LATIN, space=" ", threshold=0.8):
    """The share of pairs with a band in common, among pairs whose 200 shingles have exactly this similarity."""
    rng = random.Random(0)
    own = round(100 * (1 - similarity))
    words = [rng.choices(alphabet, k=204) for _ in range(pairs)]
    assert jaccard(words[0][own:], words[0][:-own]) == pytest.approx(similarity)
    first = bands([space.join(one[own:]) for one in words], threshold)
    second = bands([space.join(one[:-own]) for one in words], threshold)
    return (first == second).any(axis=1).mean()


def clusters_by_search(count, pairs):
    """The first member of each number's cluster."""
    neighbours = [set() for _ in range(count)]
    for first, second in pairs:
        neighbours[first].add(second)
        neighbours[second].add(first)
    firsts = {}
    for start in range(count):
        waiting = [start]
        while waiting:
            if (number := waiting.pop()) not in firsts:
                firsts[number] = start
                waiting += neighbours[number]
    return [firsts[number] for number in range(count)]


def drifting_corpus():
    """Chains in which each text is like the next and unlike the far end, exact copies and lone texts, in no order."""
    rng = random.Random(1)
    texts = []
    for length in (120, 40, 9, 3, 2, 2, *[1] * 40):
        words = rng.choices(LATIN[:2000:19], k=60 + length)
        texts += [" ".join(words[start : start + 60]) for start in range(length)]
    texts += rng.choices(texts, k=50) + texts[-1:] * 30
    rng.shuffle(texts)
    signatures = bands(texts)
    return texts, clusters_by_search(len(texts), np.argwhere((signatures[:, None] == signatures).any(axis=2)).tolist())


@pytest.mark.parametrize(("alphabet", "space"), [(LATIN, " "), (HAN, ""), (THAI, "")], ids=["latin", "han", "thai"])
def test_it_finds_99_percent_at_a_similarity_of_nine_tenths(alphabet, space):
    assert share_found(0.9, 1000, alphabet, space) >= 0.99


def test_it_drops_under_one_in_a_thousand_at_a_half():
    assert share_found(0.5, 6000) < 0.001


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 0.95])
def test_about_half_are_found_at_the_threshold(threshold):
    assert 0.2 < share_found(threshold, 200, threshold=threshold) < 0.7


def test_case_accents_punctuation_and_spacing_do_not_count():
    same = bands(["The café on Straße 5 is very fine", "THE  CAFE\u0301, on\nstrasse ５ — is ve\u00adry ﬁne!"])
    assert (same[0] == same[1]).all()


def test_short_texts_and_those_without_words_match_only_their_like():
    texts = ["yes", "no", "no yes", "yes no", "7", "8", "!!!", "???", "a" * 20, "a" * 19 + "b", "कि", "का"]
    texts += map(str, range(10, 20_000))
    assert len(np.unique(bands(texts))) == bands(texts).size
    assert (bands(["Yes."]) == bands(["yes"])).all()


@pytest.mark.parametrize("words", [0, 1, 5, 6, 40, 20_000])
def test_a_text_may_be_cut_anywhere(words):
    rng = random.Random(words)
    text = "- " + " ".join(rng.choices([*LATIN[:500], *HAN[:50], "e\u0301", "..."], k=words))
    whole = bands(["before it", text, "and after it"])[1]
    running = RunningMinHash(MinHash(0.8))
    step = max(1, len(text) // 70)
    for start in range(0, len(text), step):
        running.update(text[start : start + step])
    assert (running.bands(np.array([2], np.uint64)) == whole).all()


def test_flattened_links_lead_to_the_first_of_each_cluster():
    pairs = np.random.default_rng(0).integers(0, 3000, (1700, 2))
    expected = [(number, first) for number, first in enumerate(clusters_by_search(3000, pairs)) if number != first]
    assert flattened(LINKS.of(label=pairs[:, 0], earlier=pairs[:, 1])).tolist() == expected


@pytest.mark.parametrize("settings", [{}, {"sizes": SMALL, "processes": 2, "dedupe": True}], ids=["at once", "spread"])
def test_the_first_of_each_cluster_is_kept_across_inputs(make, tokenizers, tmp_path, settings):
    texts, firsts = drifting_corpus()
    inputs = [write_jsonl(tmp_path / "a.jsonl", texts[:100]), write_jsonl(tmp_path / "b.jsonl", ["", *texts[100:]])]
    made = make(input_dir=inputs, near_dedupe=True, packing="none", **settings)
    encode = library_encoder(tokenizers["bpe"])
    assert len(set(firsts)) == 46
    assert made.texts() == [[*encode(texts[number]), 0] for number in sorted(set(firsts))]
    exact = len(texts) - len(set(texts)) if "dedupe" in settings else 0
    skipped = {"empty": 1, "near_duplicate": len(texts) - 46 - exact} | ({"duplicate": exact} if exact else {})
    assert made.manifest["documents"]["skipped"] == skipped


@pytest.mark.parametrize("flag", ["dedupe", "near_dedupe"])
def test_drop_keys_name_the_kept_document_and_a_stopped_run_resumes(tokenizers, tmp_path, flag):
    texts, firsts = drifting_corpus()
    firsts = firsts if flag == "near_dedupe" else list(map(texts.index, texts))
    for start in range(0, len(texts), 100):
        write_jsonl(tmp_path / "in" / f"{start}.jsonl", texts[start : start + 100])
    settings = {"encoder_path": tokenizers["bpe"], "packing": "none", "processes": 1, flag: True}
    config = pipeline.Config(input_dir=tmp_path / "in", output_dir=tmp_path / "out", **settings)
    job = SavedJob(config, SMALL)
    job.run_until("drop_lists_1")
    context = load_context(job.handle.work.job_path(job.handle.run_key), "test")
    keys = TokenFileReader(context, KEYS).rows(job.state().get(DropKeys).keys)
    splits = np.array([one.origin.input_split for one in job.state().slices])[keys["slice"]]
    found = zip(splits * 100 + keys["index"], keys["original_input_split"] * 100 + keys["original_index"], strict=True)
    assert sorted(found) == [(number, first) for number, first in enumerate(firsts) if number != first]
    assert {REASONS[code] for code in keys["reason"]} == {flag.replace("dedupe", "duplicate")}
    assert len(Made(config.output_dir, run_with_sizes(config, SMALL)).texts()) == len(set(firsts))


def test_a_document_that_is_tokenized_in_pieces_matches_one_that_is_not(make):
    text = " ".join(LATIN[:300])
    sizes = Sizes(long_document_characters=len(text), piece_characters=2500)
    made = make([text, text.upper() + "!", " ".join(LATIN[300:700])], sizes, near_dedupe=True)
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "near_duplicate": 1}


def test_pairs_are_compared_after_the_length_limit(make, tokenizers, tmp_path):
    pairs = [{"inputs": f"what is {n}", "targets": f"it is {n}"} for n in range(5)]
    held_out = write_jsonl(tmp_path / "held.jsonl", [{"inputs": "What is 3?", "targets": "It is 3."}])
    too_long = {"inputs": "what is 0" + " !" * 99, "targets": "it is 0"}
    settings = {"objective": "seq2seq", "encoder_path": tokenizers["unigram"], "chunk_size": 32, "target_length": 32}
    made = make([too_long, *pairs], near_dedupe=True, validation_input=held_out, **settings)
    assert made.manifest["documents"]["skipped"] == {"empty": 0, "near_duplicate": 1, "too_long": 1}
    assert [split["records"] for split in made.manifest["splits"].values()] == [4, 1]


def test_an_exact_copy_of_a_near_duplicate_names_the_kept_document(make):
    import pyarrow.parquet

    made = make(["other", "a b c", "A b c", "A b c"], near_dedupe=True, dedupe=True, provenance=True, packing="none")
    table = pyarrow.parquet.read_table(made.folder / "dataset.documents").to_pydict()
    assert table["status"] == ["kept", "kept", "near_duplicate", "duplicate"]
    assert table["duplicate_of"][2:] == [table["document"][1]] * 2


def test_a_corpus_without_near_duplicates_keeps_its_bytes(make):
    texts = [" ".join(LATIN[start : start + 20]) for start in range(0, 400, 20)]
    assert make(texts, near_dedupe=True, shuffle=True).shards() == make(texts, shuffle=True).shards()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"near_dedupe_threshold": 0.7}, "does nothing without --near_dedupe"),
        ({"near_dedupe": True, "near_dedupe_threshold": 80}, "from 0.1 to 0.99"),
    ],
)
def test_mistaken_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        pipeline.Config(input_dir="in", **settings)
