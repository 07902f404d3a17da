"""Fixtures. Helpers that are plain functions are in `support.py`."""

import functools
import os

# Before any library is imported, and inherited by every process that a test starts: nothing looks for a cloud.
os.environ |= {
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "CUDA_VISIBLE_DEVICES": "-1",
}

import pytest

from tests import tiny_tokenizers


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    """Folders of small tokenizers by family: bpe, wordpiece, unigram, sentencepiece, sentencepiece_unigram."""
    return tiny_tokenizers.build_all(tmp_path_factory.mktemp("tokenizers"))


@pytest.fixture(scope="session")
def hub():
    """Gives the local folder of a Hub model's tokenizer files."""
    from pipeline import SettingsError
    from pipeline.tokenization import locate

    @functools.cache
    def download(hub_id):
        try:
            return locate.download(hub_id)
        except SettingsError as error:
            # A mirror may lack a model, but in CI the Hub itself must answer.
            if os.environ.get("CI") and "cannot be reached" in str(error):
                raise
            pytest.skip(error.problems[0].what)

    return download


@pytest.fixture
def make(tmp_path, tokenizers):
    """`make(documents, **settings)` runs a job into a new folder, without Beam, and returns a `support.Made`.

    `documents` is a list of texts or records, or a path. The tokenizer is the small BPE, and records hold 17 ids.
    `sizes` is a `Sizes` that cuts the work smaller.
    """
    from tests.support import Made, run_with_sizes, without_beam, write_jsonl

    numbers = iter(range(10_000))

    def run(documents=None, sizes=None, **settings):
        import pipeline

        number = next(numbers)
        if isinstance(documents, list):
            documents = write_jsonl(tmp_path / f"corpus{number}.jsonl", documents)
        usual = {"input_dir": documents, "encoder_path": tokenizers["bpe"], "output_dir": tmp_path / f"out{number}"}
        if settings.get("packing") != "none" or settings.get("objective", "lm") != "lm":
            usual["chunk_size"] = 16
        config = pipeline.Config(**usual | {"processes": 1} | settings)
        with without_beam():
            return Made(config.output_dir, run_with_sizes(config, sizes) if sizes else pipeline.run(config))

    return run
