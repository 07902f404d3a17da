import functools
import logging
import shutil
import signal
from types import SimpleNamespace

import pytest

import pipeline
from pipeline.cli.main import run_command
from tests.support import Made, random_documents

TEXTS = random_documents(40)
CHATS = [
    {"messages": [{"role": "user", "content": f"Ask {n}"}, {"role": "assistant", "content": f"Reply {n}"}]}
    for n in range(9)
]
PAIRS = [{"inputs": f"in {n}", "targets": "out " * (n + 1)} for n in range(9)]
KINDS = {
    "lm": (TEXTS, "bpe", {"chunk_size": 32, "num_shards": 3, "validation_fraction": 0.2}),
    "indexed": (TEXTS, "sentencepiece", {"chunk_size": 32, "num_shards": 3, "write_index": True}),
    "gzip": (TEXTS, "bpe", {"chunk_size": 32, "num_shards": 2, "compression": "gzip"}),
    "best_fit": (TEXTS, "bpe", {"chunk_size": 256, "packing": "best_fit"}),
    "whole": (TEXTS, "sentencepiece", {"packing": "none"}),
    "sft": (CHATS, "bpe", {"objective": "sft", "chunk_size": 80}),
    "seq2seq": (PAIRS, "unigram", {"objective": "seq2seq", "chunk_size": 40}),
    "span_corruption": (TEXTS, "sentencepiece_unigram", {"objective": "span_corruption", "chunk_size": 48}),
    "mlm": (TEXTS, "wordpiece", {"objective": "mlm", "chunk_size": 48}),
    "array_record": (TEXTS, "bpe", {"output_format": "array_record", "chunk_size": 32, "num_shards": 3}),
    "raw": (TEXTS, "bpe", {"trainer": "llm.c", "chunk_size": 32, "num_shards": 3}),
    "transformers": (
        CHATS,
        "bpe",
        {"objective": "sft", "chunk_size": 80, "packing": "best_fit", "trainer": "transformers"},
    ),
    "megatron": (TEXTS, "bpe", {"output_format": "megatron", "num_shards": 3}),
}


@pytest.fixture(scope="session")
def made(tmp_path_factory, tokenizers):
    """`made(kind)` is a shared dataset. Each was moved, and the tokenizer that made it is gone."""

    @functools.cache
    def make(kind):
        documents, family, settings = KINDS[kind]
        root = tmp_path_factory.mktemp(kind)
        tokenizer = shutil.copytree(tokenizers[family], root / "tokenizer")
        config = pipeline.Config(encoder_path=tokenizer, output_dir=root / "out", log_level="error", **settings)
        pipeline.run(config, documents=documents)
        shutil.rmtree(tokenizer)
        return Made((root / "out").rename(root / "moved [1]"))

    return make


@pytest.fixture(params=KINDS)
def each_kind(request, made):
    return made(request.param)


@pytest.fixture
def copy_of(made, tmp_path):
    return lambda kind: Made(shutil.copytree(made(kind).folder, tmp_path / kind))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, which keeps its own signal and logging handlers."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logging.root, "handlers", [])

    def run(name, *arguments):
        capsys.readouterr()
        try:
            status = run_command(name, name, list(map(str, arguments)))
        except SystemExit as ending:
            status = ending.code
        out, err = capsys.readouterr()
        assert "Traceback" not in err, err
        return SimpleNamespace(status=status, out=out, err=err)

    yield run
    logging.captureWarnings(False)
