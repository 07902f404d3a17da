"""Trains a tiny tagger on a dataset of --objective token_classification. docs/labels.md shows how to make one.

python examples/train_tagger.py out-tags
"""

import json
import sys
from pathlib import Path

import keras

import pipeline


def train(folder: str, epochs: int = 15) -> list[float]:
    manifest = json.loads(next(Path(folder).glob("*.manifest.json")).read_text())
    keras.utils.set_random_seed(0)

    records = pipeline.tf_dataset(folder).shuffle(1000).batch(8)
    batches = records.map(lambda batch: (batch["input_ids"], batch["label_ids"]))

    model = keras.Sequential(
        [
            keras.layers.Embedding(manifest["tokenizer"]["vocab_size"], 32),
            keras.layers.Conv1D(64, kernel_size=5, padding="same", activation="relu"),
            keras.layers.Dense(len(manifest["labels"])),
        ]
    )
    # Only a word's first token has a tag. Every other position has -100.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    model.compile(keras.optimizers.Adam(0.01), loss)
    return model.fit(batches, epochs=epochs, shuffle=False, verbose=2).history["loss"]


if __name__ == "__main__":
    losses = train(sys.argv[1] if len(sys.argv) > 1 else "out-tags")
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")
