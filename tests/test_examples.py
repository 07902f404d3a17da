import math
import runpy

from tests.support import ROOT


def test_the_keras_example_learns(make, tmp_path):
    dataset = make(ROOT / "examples/corpus", encoder_path="sample", chunk_size=128)
    losses = runpy.run_path(str(ROOT / "examples/train_keras.py"))["train"]([dataset.folder], tmp_path / "saved", 35)
    guessing = math.log(dataset.manifest["tokenizer"]["vocab_size"])
    assert losses[-1] < min(losses[0], guessing) - 1
