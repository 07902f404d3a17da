"""Trains a tiny language model with tf.data and Keras. See docs/training.md.

make demo && python examples/train_keras.py out
"""

import argparse
import json
from pathlib import Path

import keras
import tensorflow as tf

import pipeline

BATCH_SIZE = 8  # on each host
SEED = 0
SAVE_EVERY = 20


def make_batches(folders, weights=None, num_hosts=1, host_index=0):
    """This host's endless stream of batches."""
    datasets = [
        pipeline.tf_dataset(folder, num_hosts=num_hosts, host_index=host_index).shuffle(10_000, seed=SEED).repeat()
        for folder in folders
    ]
    mixture = tf.data.Dataset.sample_from_datasets(datasets, weights, seed=SEED)
    return mixture.batch(BATCH_SIZE, drop_remainder=True).prefetch(2)


def make_model(folder):
    manifest = json.loads(next(Path(folder).glob("*.manifest.json")).read_text())
    vocab_size = manifest["tokenizer"]["vocab_size"]
    keras.utils.set_random_seed(SEED)
    model = keras.Sequential(
        [
            keras.Input([None], dtype="int64"),
            keras.layers.Embedding(vocab_size, 32),
            keras.layers.Conv1D(64, kernel_size=4, padding="causal", activation="relu"),
            keras.layers.Dense(vocab_size),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.optimizer.build(model.trainable_variables)  # so that a checkpoint has variables to restore
    return model


def train(folders, checkpoints, steps, weights=None, num_hosts=1, host_index=0):
    """Trains up to step `steps`, from the last checkpoint if there is one. Returns the loss of each step it took."""
    model = make_model(folders[0])
    batches = iter(make_batches(folders, weights, num_hosts, host_index))

    checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer, batches=batches)
    manager = tf.train.CheckpointManager(checkpoint, f"{checkpoints}/host-{host_index}", max_to_keep=2)
    manager.restore_or_initialize()
    steps_done = int(model.optimizer.iterations.numpy())
    if steps_done:
        print(f"Resuming after step {steps_done}.")

    losses = []
    for step in range(steps_done + 1, steps + 1):
        text = next(batches)["text"]
        model.reset_metrics()
        # A record holds one token more than the context, so the targets are the inputs shifted by one.
        losses.append(float(model.train_on_batch(text[:, :-1], text[:, 1:])))
        if step % SAVE_EVERY == 0 or step == steps:
            manager.save(step)
            print(f"step {step}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="datasets with the same tokenizer and --chunk_size")
    parser.add_argument("--weights", nargs="+", type=float, help="one for each dataset; equal by default")
    parser.add_argument("--checkpoints", default="out-checkpoints/keras", help="a folder to save in and resume from")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--num_hosts", type=int, default=1)
    parser.add_argument("--host_index", type=int, default=0)
    train(**vars(parser.parse_args()))
