"""Conversations tokenized per CPU second, by `--objective sft` and by transformers' `apply_chat_template`.

    python benchmarks/chat.py [--template FILE] [--transformers_python .venv-transformers/bin/python]

transformers needs tokenizers 0.2x, so each side runs in its own environment. Our time is that of whole jobs, from
JSON Lines to shards, less that of a job of one conversation. transformers' is that of its calls alone, with no mask.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGE_CHARACTERS = 200
SHAPES = [(6, 10_000), (10, 6_000), (1_000, 60)]  # messages in a conversation, and conversations
ROUNDS = 3  # of which the quickest counts


def write_conversations(path, turns, count):
    lines = (ROOT / "examples/corpus/articles.jsonl").read_text("utf-8").splitlines()
    text = " ".join(json.loads(line)["text"] for line in lines)
    generator = random.Random(0)
    with path.open("w") as file:
        for _ in range(count):
            starts = [generator.randrange(len(text) - MESSAGE_CHARACTERS) for _ in range(turns)]
            contents = [text[start : start + MESSAGE_CHARACTERS].strip() for start in starts]
            messages = [{"role": ("user", "assistant")[n % 2], "content": one} for n, one in enumerate(contents)]
            print(json.dumps({"messages": messages}), file=file)
    return path


def time_our_job(corpus, template):
    """The CPU seconds of one job in this process, and its tokens."""
    import pipeline

    with tempfile.TemporaryDirectory() as output:
        config = pipeline.Config(
            input_dir=corpus,
            encoder_path=MODEL,
            output_dir=output,
            objective="sft",
            chat_template=template,
            packing="none",
            chunk_size=1 << 17,
            processes=1,
            quiet=True,
        )
        start = time.process_time()
        manifest = pipeline.run(config)
        return time.process_time() - start, manifest["tokens"]["written"]


def time_transformers(corpus, template):
    """The CPU seconds that `apply_chat_template` takes for one conversation."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    source = Path(template).read_text("utf-8") if template else None
    conversations = [json.loads(line)["messages"] for line in Path(corpus).read_text().splitlines()[:1000]]
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for messages in conversations:
            tokenizer.apply_chat_template(messages, chat_template=source)
        times.append(time.process_time() - start)
    return min(times) / len(conversations)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--template", help="a Jinja file to use in place of SmolLM2's")
    parser.add_argument("--transformers_python", default=ROOT / ".venv-transformers/bin/python")
    parser.add_argument("--time_transformers", metavar="CORPUS", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.time_transformers:
        print(time_transformers(flags.time_transformers, flags.template))
        return

    with tempfile.TemporaryDirectory() as folder:
        single = write_conversations(Path(folder, "single.jsonl"), 2, 1)
        start_up = min(time_our_job(single, flags.template)[0] for _ in range(ROUNDS))
        for turns, count in SHAPES:
            corpus = write_conversations(Path(folder, f"{turns}.jsonl"), turns, count)
            seconds, tokens = min(time_our_job(corpus, flags.template) for _ in range(ROUNDS))
            seconds -= start_up
            line = f"{turns:>5,} turns: {count / seconds:7,.0f} a second, {seconds / tokens * 1e9:5,.0f} ns a token"
            if turns == SHAPES[0][0]:
                command = [flags.transformers_python, __file__, "--time_transformers", corpus]
                command += ["--template", flags.template] if flags.template else []
                theirs = float(subprocess.run(command, check=True, capture_output=True).stdout)
                line += f"; apply_chat_template {1 / theirs:,.0f} a second; {theirs * count / seconds:.1f} times"
            print(line, flush=True)


if __name__ == "__main__":
    main()
