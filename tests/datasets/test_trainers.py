"""Each trainer's contract, with the real readers where there are any."""

import glob
import json
import re
import shlex
import subprocess
import sys

import pytest

from pipeline import Config, SettingsError
from tests.support import library_encoder, loading_lines, random_documents, reference_records, write_jsonl

DOCUMENTS = random_documents(120)


def test_gpt_neo_finds_counts_in_names_and_its_config(make):
    made = make(DOCUMENTS, trainer="gpt-neo", files_per=100, validation_fraction=0.2)
    config = json.loads((made.folder / "dataset.dataset_config.json").read_text())
    for key, split in (("path", "train"), ("eval_path", "validation")):
        paths = sorted(glob.glob(config[key]))
        assert paths == list(map(str, made.shard_paths(split)))
        assert sum(int(re.search(r"_(\d+)\.tfrecords$", path)[1]) for path in paths) == len(made.records(split))
    assert (config["eos_id"], config["padding_id"], config["tokenizer_is_pretrained"]) == (0, 0, False)
    assert max(library_encoder(config["tokenizer_path"])(" ".join(DOCUMENTS))) < config["n_vocab"]


def test_gpt_neos_config_finds_shards_with_tfds_names(make):
    made = make(DOCUMENTS, trainer="tfds", write_dataset_config=True, num_shards=1, validation_fraction=0.2)
    config = json.loads((made.folder / "dataset.dataset_config.json").read_text())
    for key, split in (("path", "train"), ("eval_path", "validation")):
        assert sorted(glob.glob(config[key])) == list(map(str, made.shard_paths(split)))


def test_gpt_neo_gets_no_config_for_unequal_shards_without_counts(make, tmp_path):
    settings = {"trainer": "tfds", "write_dataset_config": True, "output_dir": tmp_path / "out"}
    with pytest.raises(SettingsError, match=r"(?s)repeat or skip records.*--num_shards 1"):
        make(DOCUMENTS, files_per=100, **settings)
    assert len(make(DOCUMENTS, num_shards=1, **settings).shards()) == 1


@pytest.mark.parametrize("settings", [{"trainer": "gpt-neo"}, {"write_dataset_config": True}])
def test_gpt_neo_cannot_start_with_a_sentencepiece_model(make, tokenizers, settings):
    warnings = make(DOCUMENTS, encoder_path=tokenizers["sentencepiece"], **settings).warnings
    assert "gpt-neo will not start" in warnings and '"no_dataset": true' in warnings
    assert "gpt-neo" not in make(DOCUMENTS, **settings).warnings


def test_mesh_transformer_jax_gets_no_empty_index(make, tmp_path):
    too_short = write_jsonl(tmp_path / "short.jsonl", ["a"])
    for settings in ({}, {"validation_input": too_short}):
        made = make(DOCUMENTS, trainer="mesh-transformer-jax", **settings)
        assert [path.name for path in made.folder.glob("*.index")] == ["dataset.train.index"]


def test_mesh_transformer_jax_drops_partial_batches(make):
    import tensorflow as tf

    made = make(DOCUMENTS, trainer="mesh-transformer-jax", num_shards=8)
    batches = [tf.data.TFRecordDataset(path).batch(32, drop_remainder=True) for path in map(str, made.shard_paths())]
    seen = sum(len(batch) for shard in batches for batch in shard)
    total = len(made.records())
    assert f"With batches of 32, it would never see {total - seen} of the {total} " in made.warnings
    for advice in ({"num_shards": 1}, {"files_per": 512}):
        assert "partial batch" not in make(DOCUMENTS, trainer="mesh-transformer-jax", **advice).warnings


def test_mesh_transformer_jax_indexes_feed_tf_data(make):
    import tensorflow as tf

    made = make(DOCUMENTS, trainer="mesh-transformer-jax", num_shards=3, validation_fraction=0.2)
    for index, split in (("train", "train"), ("val", "validation")):
        paths = (made.folder / f"dataset.{index}.index").read_text().splitlines()
        shape = {"text": tf.io.FixedLenFeature([17], tf.int64)}
        parsed = [
            tf.io.parse_single_example(raw, shape)["text"].numpy().tolist() for raw in tf.data.TFRecordDataset(paths)
        ]
        assert len(paths) == 3
        assert parsed == made.texts(split)


def test_maxtext_records_have_no_extra_token_and_grain_reads_them(make, tokenizers):
    import grain
    import tensorflow as tf

    made = make(DOCUMENTS, trainer="maxtext")
    raws = grain.experimental.TFRecordIterDataset(str(made.shard_paths()[0]))
    read = [list(tf.train.Example.FromString(raw).features.feature["text"].int64_list.value) for raw in raws]
    assert read == reference_records(DOCUMENTS, library_encoder(tokenizers["bpe"]), 0, 16)
    assert not made.warnings


@pytest.mark.parametrize(("output_format", "file_type"), [("tfrecord", "tfrecord"), ("array_record", "arrayrecord")])
def test_maxtexts_settings_find_the_shards_and_give_the_separator_a_loss(make, tmp_path, output_format, file_type):
    import yaml

    folder = tmp_path / 'out: "[1]" é'
    made = make(DOCUMENTS, trainer="maxtext", output_format=output_format, output_dir=folder, validation_fraction=0.2)
    [line] = loading_lines(made)
    with open(shlex.split(line)[3]) as file:
        settings = yaml.safe_load(file)
    for key, split in (("grain_train_files", "train"), ("grain_eval_files", "validation")):
        assert glob.glob(settings[key]) == list(map(str, made.shard_paths(split)))
    assert (settings["grain_file_type"], settings["max_target_length"]) == (file_type, len(made.texts()[0]))
    assert settings["tokenize_train_data"] is settings["tokenize_eval_data"] is False
    assert settings["tokenizer_type"] == "sentencepiece" and settings["tokenizer_path"].endswith("/tokenizer.llama2")


def test_the_loading_lines_put_sidecars_where_the_configs_name_them(make, tmp_path):
    def follow(trainer):
        made = make(DOCUMENTS, trainer=trainer, output_dir=tmp_path / f"{trainer}'s", validation_fraction=0.2)
        lines = loading_lines(made)
        subprocess.run(["sh", "-e", "-c", "\n".join(lines)], cwd=tmp_path, check=True)
        return made, json.loads("{" + lines[-1].partition(": ")[2] + "}")

    (tmp_path / "configs/dataset_configs").mkdir(parents=True)
    made, config = follow("gpt-neo")
    dataset = json.loads((tmp_path / f"configs/dataset_configs/{config['datasets'][0][0]}.json").read_text())
    assert (config["n_ctx"] + 1, config["n_vocab"]) == (len(made.texts()[0]), dataset["n_vocab"])
    (tmp_path / "data").mkdir()
    made, config = follow("mesh-transformer-jax")
    for split, index in {"train": config["train_set"], **config["val_set"]}.items():
        assert (tmp_path / "data" / index).read_text() == f"{made.shard_paths(split)[0]}\n"


@pytest.mark.parametrize("output_format", ["tfrecord", "array_record"])
def test_tfds_loads_with_its_lines(make, output_format):
    made = make(DOCUMENTS, trainer="tfds", output_format=output_format)
    variables = {}
    exec("\n".join(loading_lines(made)), variables)
    assert [list(map(int, record["text"])) for record in variables["splits"]["train"]] == made.texts()


def test_maxtext_documents_fit_its_length(make):
    made = make(DOCUMENTS, trainer="maxtext", packing="none", chunk_size=60, on_too_long="truncate")
    assert max(map(len, made.texts())) == 60
    assert len(made.texts()) == len(DOCUMENTS)


@pytest.mark.parametrize("packing", ["best_fit", "none"])
def test_tfds_opens_the_folder(make, packing):
    import tensorflow_datasets as tfds

    made = make(DOCUMENTS, trainer="tfds", packing=packing, num_shards=2, validation_fraction=0.2, write_index=True)
    builder = tfds.builder_from_directory(str(made.folder))
    for split in ("train", "validation"):
        source = builder.as_dataset(split=split, read_config=tfds.ReadConfig(interleave_cycle_length=1))
        assert [
            {name: values.tolist() for name, values in one.items()} for one in tfds.as_numpy(source)
        ] == made.records(split)
        assert builder.info.splits[split].num_examples == len(made.records(split))


def test_the_tfrecord_package_makes_the_same_index_and_reads_by_ours(make, tmp_path):
    made = make(DOCUMENTS, write_index=True)
    shard = made.manifest["splits"]["train"]["shards"][0]
    script = """
import json, sys
from tfrecord.reader import tfrecord_loader
from tfrecord.tools.tfrecord2idx import create_index
shard, ours, theirs = sys.argv[1:]
create_index(shard, theirs)
print(json.dumps([record["text"].tolist() for record in tfrecord_loader(shard, ours, {"text": "int"}, (1, 2))]))
"""
    # In a process of its own: its protobuf classes clash with TensorFlow's.
    paths = made.folder / shard["path"], made.folder / shard["index"], tmp_path / "theirs"
    second_half = json.loads(subprocess.check_output([sys.executable, "-c", script, *paths]))
    assert paths[1].read_text() == paths[2].read_text()
    assert second_half == made.texts()[shard["records"] // 2 :]


def test_gzip_holds_the_same_records_and_is_repeatable(make):
    first, second = (make(DOCUMENTS, compression="gzip") for _ in range(2))
    assert first.texts() == make(DOCUMENTS).texts()
    assert first.shards() == second.shards()


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"trainer": "maxtext", "objective": "sft"}, "train on the prompts"),
        ({"trainer": "gpt-neo", "objective": "mlm"}, "one feature"),
        ({"trainer": "gpt-neo", "packing": "best_fit"}, "train on the padding"),
        ({"trainer": "maxtext", "remainder": "pad"}, "train on the padding"),
        ({"trainer": "mesh-transformer-jax", "remainder": "keep"}, "exactly chunk_size"),
        ({"trainer": "tfds", "compression": "gzip"}, "uncompressed"),
        ({"trainer": "tfds", "name": "My-Data"}, "lower-case"),
        ({"write_dataset_config": True, "compression": "gzip"}, "--write_dataset_config would misread --compression"),
        ({"write_index": True, "compression": "gzip"}, "uncompressed"),
    ],
)
def test_what_a_trainer_would_misread_is_refused(settings, why):
    with pytest.raises(SettingsError, match=why):
        Config(**settings)


def test_mesh_transformer_jax_refuses_zstd_in_the_path(make):
    with pytest.raises(SettingsError, match="zstd"):
        make(DOCUMENTS, trainer="mesh-transformer-jax", name="pile_zstd")
