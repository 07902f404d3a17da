"""What our job is timed against: `rivals.py NAME CORPUS TOKENIZER OUT`. Each uses two cores."""

import multiprocessing
import sys
from pathlib import Path

BATCH_BYTES = 1 << 20


def _encoder(tokenizer):
    import numpy as np

    if tokenizer.endswith(".model"):
        import sentencepiece

        model = sentencepiece.SentencePieceProcessor(model_file=tokenizer)
        return lambda texts: np.concatenate(model.encode(texts, out_type="numpy", num_threads=1))
    import tokenizers

    tokenizers.set_max_threads(1)
    compiled = tokenizers.Tokenizer.from_file(tokenizer).compile()

    def encode(texts):
        encodings = compiled.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True)
        return np.concatenate([np.from_dlpack(encoding.ids_dlpack) for encoding in encodings])

    return encode


def _batches(path):
    import io

    import orjson
    import zstandard

    with zstandard.open(path) as stream:
        lines = io.BufferedReader(stream, BATCH_BYTES)
        while batch := lines.readlines(BATCH_BYTES):
            yield [orjson.loads(line)["text"] for line in batch]


def _start(tokenizer):
    global encode
    encode = _encoder(tokenizer)


def _count(path):
    return sum(len(encode(texts)) for texts in _batches(path))


def floor(corpus, tokenizer, out):
    """Only decompresses, parses and tokenizes to arrays, and writes nothing."""
    with multiprocessing.Pool(2, _start, [tokenizer]) as pool:
        print(sum(pool.imap_unordered(_count, sorted(Path(corpus).iterdir()))))


def gigatoken(corpus, tokenizer, out):
    """To a raw array."""
    import awkward
    import gigatoken as library
    import numpy as np

    model = library.Tokenizer(tokenizer)
    Path(out).mkdir()
    with open(Path(out, "tokens"), "wb") as file:
        for path in sorted(Path(corpus).iterdir()):
            ids = model.encode_files(library.JsonlFileSource([str(path)]))
            awkward.flatten(ids).to_numpy().astype(np.uint16).tofile(file)


def datatrove(corpus, tokenizer, out):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    writer = DocumentTokenizer(out, tokenizer, eos_token="<|endoftext|>", shuffle_documents=False, batch_size=1000)
    LocalPipelineExecutor([JsonlReader(corpus), writer], tasks=2, workers=2, logging_dir=f"{out}/logs").run()


class _LoopbackGrpc:
    """Stands in for the `grpc` module, since the ports of Beam's multi-process runner have no authentication."""

    def server(self, *arguments, **options):
        import grpc

        server = grpc.server(*arguments, **options)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda _: add_port("127.0.0.1:0")
        return server

    def __getattr__(self, name):
        import grpc

        return getattr(grpc, name)


def textbook(corpus, tokenizer, out):
    """Beam as its tutorials have it, on the same tokenizers 1.0, with a record for each document."""
    import apache_beam as beam
    from apache_beam.runners.portability import local_job_service
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner, worker_handlers

    worker_handlers.grpc = local_job_service.grpc = _LoopbackGrpc()

    class ToExample(beam.DoFn):
        def setup(self):
            import tokenizers

            tokenizers.set_max_threads(1)
            self.tokenizer = tokenizers.Tokenizer.from_file(tokenizer).compile()

        def process(self, line):
            import json

            import tensorflow as tf

            ids = [*self.tokenizer.encode(json.loads(line)["text"]).ids, 50256]
            feature = {"text": tf.train.Feature(int64_list=tf.train.Int64List(value=ids))}
            yield tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()

    flags = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    with beam.Pipeline(FnApiRunner(), beam.options.pipeline_options.PipelineOptions(flags)) as pipeline:
        _ = (
            pipeline
            | beam.io.ReadFromText(f"{corpus}/*")
            | beam.ParDo(ToExample())
            | beam.io.WriteToTFRecord(f"{out}/part")
        )


def read_files(corpus, tokenizer, out):
    """What listing and reading a folder's files costs, in one process."""
    print(sum(len(path.read_bytes()) for path in Path(corpus).rglob("*.txt")))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
