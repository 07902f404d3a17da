"""Prints what transformers makes of labelled examples, as its run_glue.py and run_ner.py call it.

It runs in the Makefile's second environment. The cases come as JSON on stdin.
"""

import json
import sys

from transformers import AutoTokenizer


def encoded(case):
    is_tagging = "words" in case
    options = {"add_prefix_space": True} if is_tagging and case["is_byte_level"] else {}
    tokenizer = AutoTokenizer.from_pretrained(case["folder"], **options)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(
        *([case["words"]] if is_tagging else case["texts"]),
        is_split_into_words=is_tagging,
        padding="max_length",
        truncation=True,
        max_length=case["length"],
        return_token_type_ids=True,
    )
    return {**batch, "word_ids": [batch.word_ids(index) for index in range(len(batch["input_ids"]))]}


if __name__ == "__main__":
    json.dump({name: encoded(case) for name, case in json.load(sys.stdin).items()}, sys.stdout)
