"""`python -m pipeline.create_tfrecords`: a corpus and a tokenizer in, TFRecords out."""

import sys

from pipeline.cli.main import run_command

if __name__ == "__main__":
    raise SystemExit(run_command("create", "python -m pipeline.create_tfrecords", sys.argv[1:]))
