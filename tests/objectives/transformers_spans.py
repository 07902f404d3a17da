"""Prints the windows and offsets that transformers makes of questions and contexts, as its run_qa.py calls it.

It runs in the Makefile's second environment, so it also prints the offsets that we find on tokenizers 0.23.
The cases come as JSON on stdin.
"""

import json
import sys

from transformers import AutoTokenizer

from pipeline.config import Config
from pipeline.tokenization.offsets import Aligner
from pipeline.tokenization.prepare import prepare_tokenizer
from pipeline.tokenization.tokenizer import TokenizerNeeds


def encoded(folder, questions, contexts, length, stride):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(
        questions,
        contexts,
        truncation="only_second",
        max_length=length,
        stride=stride,
        padding="max_length",
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        return_token_type_ids=True,
    )
    prepared = prepare_tokenizer(Config(encoder_path=folder), TokenizerNeeds(separator=False))
    found = map(Aligner(prepared.tokenizer, prepared.info).encode, contexts)
    return {
        **batch,
        "sequence_ids": list(map(batch.sequence_ids, range(len(batch["input_ids"])))),
        "whole": tokenizer(contexts, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"],
        "on_old_tokenizers": [
            list(zip(tokens.starts.tolist(), tokens.stops.tolist(), strict=True)) for tokens in found
        ],
    }


if __name__ == "__main__":
    json.dump({name: encoded(**case) for name, case in json.load(sys.stdin).items()}, sys.stdout)
