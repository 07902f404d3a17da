"""`with_index=True`: whatever a trainer does to the order, a record's `record_index` leads back to it."""

import pickle

import grain
import pytest
import tensorflow as tf

import pipeline
from tests.support import random_documents

TEXTS = random_documents(40)


def check(made, batches):
    """Returns the numbers, in the order in which they came."""
    expected = made.texts()
    pairs = [pair for batch in batches for pair in zip(batch["record_index"], batch["text"], strict=True)]
    assert all(text.tolist() == expected[number] for number, text in pairs)
    numbers = [int(number) for number, _ in pairs]
    assert sorted(numbers) == list(range(len(expected)))
    return numbers


@pytest.mark.parametrize("output_format", ["tfrecord", "array_record"])
def test_hosts_that_are_interleaved_and_shuffled(make, output_format):
    made = make(TEXTS, files_per=23, output_format=output_format)
    hosts = [pipeline.tf_dataset(made.folder, num_hosts=3, host_index=host, with_index=True) for host in range(3)]
    options = tf.data.Options()
    options.deterministic = False
    mixed = tf.data.Dataset.sample_from_datasets(hosts, seed=0).shuffle(50).batch(8).with_options(options)
    numbers = check(made, mixed.as_numpy_iterator())
    assert numbers != sorted(numbers)
    assert "record_index" not in pipeline.tf_dataset(made.folder).element_spec


def test_workers_among_which_tensorflow_divides_the_files(make):
    from tensorflow.python.distribute.input_ops import auto_shard_dataset  # what tf.distribute applies

    made = make(TEXTS, files_per=23)
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.FILE
    whole = pipeline.tf_dataset(made.folder, with_index=True).batch(8).with_options(options)
    numbers = check(made, [batch for at in range(2) for batch in auto_shard_dataset(whole, 2, at).as_numpy_iterator()])
    assert numbers[22:24] == [22, 46]


def test_grain(make):
    made = make(TEXTS, files_per=23)
    source = pickle.loads(pickle.dumps(pipeline.open_dataset(made.folder, with_index=True)))
    shuffled = grain.MapDataset.source(source).shuffle(seed=1)
    numbers = check(made, [batch for host in range(2) for batch in shuffled[host::2].batch(8)])
    assert numbers != sorted(numbers)
    assert source[-1]["record_index"] == len(source) - 1
    assert "record_index" not in pipeline.open_dataset(made.folder)[0]


def test_a_kept_field_is_not_hidden(make):
    made = make([{"text": "a", "record_index": 7}], packing="none", keep_fields=["record_index"])
    for load in (pipeline.open_dataset, pipeline.tf_dataset):
        with pytest.raises(pipeline.SettingsError, match="have a field of that name"):
            load(made.folder, with_index=True)
