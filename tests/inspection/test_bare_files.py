"""`verify` and `show` on TFRecord files that TensorFlow wrote, and `verify --encoder_path` on a dataset."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import pytest

from tests import emulators
from tests.readers.writers import save, tfrecords
from tests.support import FAMILIES, library_encoder, random_documents

bucket = emulators.bucket

RECORDS = [
    {"input_ids": [5 + n, 6, 7][: 2 + n % 2], "doc": 10**12 + n, "score": n / 2, "url": "u" * (n + 1)} for n in range(9)
]


def offset_of(number):
    return len(tfrecords(RECORDS[:number]))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_verify_describes_each_feature(cli, tmp_path, compression):
    extra = {"input_ids": [0], "score": float("nan"), "null": None}
    result = cli("verify", save(tmp_path, "part-0", tfrecords([*RECORDS, extra], compression)))
    assert result.status == 0
    text = re.sub(" +", " ", result.out)
    assert re.search(f"records 10 in 1 file, .*, {compression or 'uncompressed'}", text)
    assert '"input_ids" int64, length 1 to 3, values 0 to 13\n' in text
    assert '"doc" int64, length 1, values 1000000000000 to 1000000000008, in 9 of the records\n' in text
    assert '"score" float32, length 1, values 0 to 4, 1 NaN or infinite\n' in text
    assert '"url" bytes, length 1, each of 1 to 9 bytes' in text


@pytest.mark.parametrize("workers", [1, 2])
def test_verify_names_the_records_that_differ(cli, tmp_path, workers):
    usual = {"ids": [1, 2, 3], "label": 1, "score": 0.5, "url": "u"}
    files = [[dict(usual) for _ in range(4)] for _ in range(3)]
    files[0][2]["ids"] = files[2][0]["ids"] = [1, 2, 3, 4]
    files[1][3]["ids"] = files[2][1]["ids"] = [1]
    files[1][1]["label"] = files[2][2]["label"] = "one"
    files[2][1]["score"] = files[2][3]["score"] = float("inf")
    files[1][0]["late"] = 7
    del files[1][2]["url"], files[2][0]["url"]
    paths = [save(tmp_path, f"{number}.tfrecords", tfrecords(records)) for number, records in enumerate(files)]
    out = cli("verify", save(tmp_path, "empty.tfrecords", b""), *paths, "--workers", workers).out

    def place(file, record):
        return f"{paths[file]}, record {record}, byte {len(tfrecords(files[file][:record]))}"

    assert re.findall(r"(?m)^ +(shortest|longest|first [\w ]+): (.*)", out) == [
        ("shortest", place(1, 3)),
        ("longest", place(0, 2)),
        ("first missing", place(0, 0)),
        ("first NaN or infinite", place(2, 1)),
        ("first missing", place(1, 2)),
    ]
    assert f"int64 in {place(0, 0)}; bytes in {place(1, 1)}." in out


def test_files_globs_and_folders(cli, tmp_path):
    folder = tmp_path / "data [1]"
    paths = [save(folder, f"c4-train.tfrecord-0000{n}-of-00004", tfrecords(RECORDS[n * 3 :][:3])) for n in range(3)]
    info = save(folder, "dataset_info.json", "{}")
    for arguments in ([folder], [tmp_path / "data*/*"], [*paths, info], [*paths, "--workers", 2]):
        result = cli("verify", *arguments)
        assert "9 in 3 files" in result.out
        assert "Only 3 of the 4 shards" in result.out
    for number in (0, 4, -1):
        shown = json.loads(cli("show", tmp_path / "data*/c4-*", "--record", number, "--json").out)
        assert (shown["record"], shown["shard"]) == (number % 9, str(paths[number % 9 // 3]))
        assert shown["features"]["input_ids"] == RECORDS[number]["input_ids"]
    assert len(cli("show", folder, "--record", 2, "--count", 50, "--json").out.splitlines()) == 7
    for number in (9, -10):
        assert "from 0 to 8" in cli("show", folder, "--record", number).err


def test_files_on_an_object_store(cli, make, bucket):
    texts = random_documents(4)
    for number, compression in enumerate(["GZIP", "ZLIB"]):
        bucket.put(f"c4/a.tfrecord-{number}", tfrecords([{"text": text} for text in texts[number::2]], compression))
    for path in ("c4", "c4/a.*"):
        assert "4 in 2 files" in cli("verify", f"{bucket.url}/{path}").out
    assert json.loads(cli("show", f"{bucket.url}/c4/a.tfrecord-1", "--json").out)["features"] == {"text": [texts[1]]}
    assert make(f"{bucket.url}/c4").shards() == make(texts[0::2] + texts[1::2]).shards()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_damaged_byte_is_found_and_its_record_named(cli, tmp_path, pack):
    content = tfrecords(RECORDS)
    start = offset_of(4)
    for position in range(start, offset_of(5), 3):
        damaged = bytearray(content)
        damaged[position] ^= 1
        result = cli("verify", save(tmp_path, "a.tfrecords", pack(bytes(damaged))))
        assert result.status == 1
        assert re.findall(r"record (\d+), (?:uncompressed )?byte (\d+)", result.err) == [("4", str(start))]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_cut_off_file(cli, tmp_path, compression):
    path = save(tmp_path, "a.tfrecords", tfrecords(RECORDS, compression)[:-3])
    result = cli("verify", path)
    assert result.status == 1
    assert re.search(f"record {9 if compression else 8}, .* cut off", result.err)
    assert cli("show", path).status == 0


def test_the_id_that_would_crash_training(cli, tmp_path):
    good = {"input_ids": [1, 99], "labels": [-100, 99], "positions": [500, 501], "doc": 10**12, "stamps": [7, 8]}
    path = save(tmp_path, "a.tfrecords", tfrecords([good, good, good | {"input_ids": [1, 2, 100]}]))
    result = cli("verify", path, "--model_vocab_size", 100)
    assert (result.status, result.err.count("error:")) == (1, 1)
    assert re.search(r'(?s)id 100 at position 2 of "input_ids" in .*, record 2, .*at least 101 rows', result.err)
    assert cli("verify", path, "--model_vocab_size", 101).status == 0
    assert cli("verify", path, "--model_vocab_size", 100, "--feature", "labels").status == 0
    assert cli("verify", path, "--model_vocab_size", 101, "--feature", "positions").status == 1
    assert "no int64 feature" in cli("verify", path, "--model_vocab_size", 101, "--feature", "lables").err
    negative = save(tmp_path, "b.tfrecords", tfrecords([good | {"input_ids": [1, -1]}]))
    assert "id -1 at position 1" in cli("verify", negative, "--model_vocab_size", 100).err
    text = save(tmp_path, "c.tfrecords", tfrecords([{"text": "No ids."}]))
    assert cli("verify", text, "--model_vocab_size", 100).status == 2


@pytest.mark.parametrize(
    ("name", "holds_ids"),
    [
        *((name, True) for name in ("spanish_tokens", "sentiment_ids", "masked_lm_ids", "decoder_target_tokens")),
        *((name, False) for name in ("label_ids", "token_type_ids", "inputs_position", "ner_tags", "attention_mask")),
    ],
)
def test_which_features_hold_token_ids(cli, tmp_path, name, holds_ids):
    path = save(tmp_path, "a.tfrecords", tfrecords([{"text": [1, 2], name: [1, 100]}]))
    assert cli("verify", path, "--model_vocab_size", 100).status == holds_ids


def test_an_empty_file_is_pointed_out(cli, tmp_path):
    save(tmp_path, "a.tfrecords", tfrecords(RECORDS, "GZIP"))
    empty = save(tmp_path, "b.tfrecords", b"")
    result = cli("verify", tmp_path)
    assert (result.status, result.out.count("warning:")) == (0, 1)
    assert f"no records in 1 file, such as {empty}" in result.out


def test_records_that_are_not_examples(cli, tmp_path):
    import tensorflow as tf

    sequence = tf.train.SequenceExample(feature_lists={"feature_list": {"ids": {}}}).SerializeToString()
    for payload in (b"raw text", sequence):
        path = save(tmp_path, "a.tfrecords", tfrecords([payload]))
        result = cli("verify", path)
        assert (result.status, "Only checksums were checked" in result.out) == (0, True)
        assert "not a tf.train.Example" in cli("show", path).err
    mixed = cli("verify", save(tmp_path, "a.tfrecords", tfrecords([*RECORDS, b"raw text"])))
    assert (mixed.status, "record 9" in mixed.err) == (1, True)


def test_what_is_no_tfrecord_file(cli, tmp_path, copy_of):
    assert cli("verify", save(tmp_path, "a.jsonl", '{"text": "Owls fly."}')).status == 2
    assert "matches no file" in cli("verify", tmp_path / "*.tfrecords").err
    assert "does not exist" in cli("verify", tmp_path / "a.tfrecords").err
    assert "give the files or a glob" in cli("verify", tmp_path).err
    folder = copy_of("indexed").folder
    assert "is not the only path" in cli("verify", folder, folder).err
    assert "3 TFRecord files are valid" in cli("verify", folder / "*").out
    (folder / "dataset.manifest.json").unlink()
    assert "is not a dataset" in cli("verify", folder).err


@pytest.mark.parametrize("family", ["bpe", "sentencepiece"])
def test_show_decodes(cli, tmp_path, tokenizers, family):
    text = "Owls fly.\n⟦They⟧ hunt \x1b[2J東京"
    ids = library_encoder(tokenizers[family])(text)
    path = save(tmp_path, "a.tfrecords", tfrecords([{"text": [*ids, 0, 0, 10**6], "mask": [1, 1], "raw": b"\xff"}]))
    assert " ".join(map(str, ids[:5])) in cli("show", path).out
    out = cli("show", path, "--encoder_path", tokenizers[family]).out
    assert re.search(r"  Owls fly\.\n  \\u27e6They\\u27e7 hunt \\x1b\[2J東京⟦<\S+> × 2⟧⟦<id 1000000>⟧", out)
    assert "mask: int64, 2 values\n  1 1\n" in out
    shown = json.loads(cli("show", path, "--tokenizer", tokenizers[family], "--json").out)
    assert list(shown["text"]) == ["text"]
    assert shown["text"]["text"].startswith(text)
    assert "id 1000000 at" in cli("verify", path, "--encoder_path", tokenizers[family]).err


def test_neither_imports_tensorflow_or_beam(tmp_path, tokenizers):
    script = """
import sys
from pipeline.cli.main import run_command
assert [run_command(name, name, sys.argv[1:]) for name in ("verify", "show")] == [0, 0]
assert not {"tensorflow", "apache_beam"} & sys.modules.keys()
"""
    path = save(tmp_path, "a.tfrecords", tfrecords(RECORDS, "ZLIB"))
    line = [sys.executable, "-c", script, path, "--encoder_path", tokenizers["bpe"]]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        ("lm", "bpe"),
        ("indexed", "sentencepiece"),
        ("seq2seq", "unigram"),
        ("span_corruption", "sentencepiece_unigram"),
        ("mlm", "wordpiece"),
    ],
)
def test_only_the_tokenizer_that_made_a_dataset_matches_it(cli, made, tokenizers, kind, own):
    for family in FAMILIES:
        result = cli("verify", made(kind).folder, "--encoder_path", tokenizers[family])
        assert result.status == (family != own), result.err
        assert "made with that of" in result.out if family == own else "was not made with" in result.err


def swap_two_ids(spec):
    vocabulary = spec["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


def add_special_token(spec):
    spec["added_tokens"].append(spec["added_tokens"][0] | {"id": len(spec["model"]["vocab"]), "content": "<|new|>"})


@pytest.mark.parametrize(
    ("edit", "status", "message"),
    [
        (swap_two_ids, 1, '"a" in the dataset\'s'),
        (lambda spec: spec.update(normalizer={"type": "Lowercase"}), 1, "the same tokens, but encode"),
        (lambda spec: spec["model"]["merges"].pop(), 1, "the same tokens, but encode"),
        (lambda spec: spec["pre_tokenizer"].update(trim_offsets=False), 0, "the same ids for every test text"),
        (add_special_token, 0, "1 more special token"),
    ],
)
def test_a_tokenizer_of_the_same_size_may_differ(cli, made, tokenizers, tmp_path, edit, status, message):
    model = shutil.copytree(tokenizers["bpe"], tmp_path / "model")
    spec = json.loads((model / "tokenizer.json").read_text())
    edit(spec)
    (model / "tokenizer.json").write_text(json.dumps(spec))
    result = cli("verify", made("lm").folder, "--encoder_path", model)
    assert (result.status, message in result.out + result.err) == (status, True), result


def test_a_model_that_lacks_the_added_tokens(cli, make, tokenizers):
    dataset = make(random_documents(9), add_tokens=["zygote"])
    assert '"zygote" in the dataset' in cli("verify", dataset.folder, "--encoder_path", tokenizers["bpe"]).err
    assert cli("verify", dataset.folder, "--encoder_path", dataset.folder / "dataset.tokenizer").status == 0
