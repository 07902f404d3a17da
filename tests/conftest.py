"""Fixtures. Helpers that are plain functions are in `support.py`."""

import contextlib
import functools
import importlib.util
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
from tests.support import ROOT, without_beam

# In these, a job that runs in the test's own process goes through Beam's graph, as every command does.
THROUGH_BEAM = [ROOT / "tests" / path for path in ("runtime", "transforms", "test_api.py", "test_main_job.py")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    # Some of the test environments have no Beam, and make no dataset in their own process.
    keeps_beam = not importlib.util.find_spec("apache_beam") or item.get_closest_marker("through_beam")
    keeps_beam = keeps_beam or any(map(item.path.is_relative_to, THROUGH_BEAM))
    with contextlib.nullcontext() if keeps_beam else without_beam():
        return (yield)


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
    """`make(documents, **settings)` runs a job in this process, into a new folder, and returns a `support.Made`.

    `documents` is a list of texts or records, or a path. The tokenizer is the small BPE, and records hold 17 ids.
    `sizes` is a `Sizes` that cuts the work smaller.
    """
    from tests.support import Made, run_with_sizes, write_jsonl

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
        return Made(config.output_dir, run_with_sizes(config, sizes) if sizes else pipeline.run(config))

    return run
