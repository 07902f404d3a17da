"""Trains a tiny language model on the sample dataset.

make demo && python examples/train_keras.py out
"""

import json
import sys
from pathlib import Path

import keras

import pipeline


def train(folder: str, epochs: int = 5) -> list[float]:
    manifest = json.loads(next(Path(folder).glob("*.manifest.json")).read_text())
    vocab_size = manifest["tokenizer"]["vocab_size"]
    keras.utils.set_random_seed(0)

    # A record holds one token more than the context, so the targets are the inputs shifted by one.
    records = pipeline.tf_dataset(folder).shuffle(1000).batch(8)
    batches = records.map(lambda batch: (batch["text"][:, :-1], batch["text"][:, 1:]))

    model = keras.Sequential(
        [
            keras.layers.Embedding(vocab_size, 32),
            keras.layers.Conv1D(64, kernel_size=4, padding="causal", activation="relu"),
            keras.layers.Dense(vocab_size),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model.fit(batches, epochs=epochs, shuffle=False, verbose=2).history["loss"]


if __name__ == "__main__":
    losses = train(sys.argv[1] if len(sys.argv) > 1 else "out")
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")
