"""Trains a tiny language model with Grain, and Keras on any of its backends. See docs/training.md.

make demo && python examples/train_grain.py out
"""

import argparse
import json
from pathlib import Path

import grain
import keras

import pipeline

BATCH_SIZE = 8  # on each host
SEED = 0
SAVE_EVERY = 20


def make_batches(folders, weights=None, num_hosts=1, host_index=0):
    """This host's endless stream of batches."""
    datasets = [
        grain.MapDataset.source(pipeline.open_dataset(folder)).shuffle(SEED)[host_index::num_hosts].repeat()
        for folder in folders
    ]
    mixture = grain.MapDataset.mix(datasets, weights)
    return mixture.to_iter_dataset().batch(BATCH_SIZE, drop_remainder=True)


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
    return model


def save(folder, step, model, batches):
    """Saves the model, and then the state that names it, so that a crash in between leaves the last checkpoint."""
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / f"{step}.keras")
    (folder / "state.new").write_text(json.dumps({"step": step, "batches": batches.get_state()}))
    (folder / "state.new").replace(folder / "state.json")


def train(folders, checkpoints, steps, weights=None, num_hosts=1, host_index=0):
    """Trains up to step `steps`, from the last checkpoint if there is one. Returns the loss of each step it took."""
    batches = iter(make_batches(folders, weights, num_hosts, host_index))

    saved = Path(checkpoints, f"host-{host_index}")
    if (saved / "state.json").exists():
        state = json.loads((saved / "state.json").read_text())
        batches.set_state(state["batches"])
        model = keras.saving.load_model(saved / f"{state['step']}.keras")
        steps_done = state["step"]
        print(f"Resuming after step {steps_done}.")
    else:
        model = make_model(folders[0])
        steps_done = 0

    losses = []
    for step in range(steps_done + 1, steps + 1):
        text = next(batches)["text"]
        model.reset_metrics()
        # A record holds one token more than the context, so the targets are the inputs shifted by one.
        losses.append(float(model.train_on_batch(text[:, :-1], text[:, 1:])))
        if step % SAVE_EVERY == 0 or step == steps:
            save(saved, step, model, batches)
            print(f"step {step}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="datasets with the same tokenizer and --chunk_size")
    parser.add_argument("--weights", nargs="+", type=float, help="one for each dataset; equal by default")
    parser.add_argument("--checkpoints", default="out-checkpoints/grain", help="a folder to save in and resume from")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--num_hosts", type=int, default=1)
    parser.add_argument("--host_index", type=int, default=0)
    train(**vars(parser.parse_args()))
