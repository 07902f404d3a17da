import json
import re

import pytest
import sentencepiece

from pipeline.config.paths import PRESETS
from tests.support import ROOT, command, random_documents, write_jsonl

CORPUS = ROOT / "examples/corpus"


def train(folder, *flags, corpus=CORPUS):
    done = command("train-tokenizer", "--input_dir", corpus, "--output_dir", folder, *flags)
    assert done.returncode == 0, done.stderr
    return done, sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))


def pieces(model):
    return model.id_to_piece(list(range(len(model))))


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_the_model_is_lossless_and_works_as_an_encoder(make, tmp_path, kind):
    flags = ["--model_type", kind, "--vocab_size", 900, "--sentinels", 10, "--special_tokens", "<|user|>"]
    done, model = train(tmp_path / "new", *flags)
    text = "  Two  spaces,\ta tab,\r\n\nＷｉｄｅ ﬁ 😀 \x00 <|user|> "
    assert (model.decode(model.encode(text)), len(model)) == (text, 900)
    assert model.is_control(model.piece_to_id("<|user|>"))
    assert 1 < float(re.search(r"([\d.]+) bytes per token", done.stdout)[1]) < 5
    assert len(done.stderr.splitlines()) == 1
    made = make(random_documents(20), encoder_path=tmp_path / "new", objective="span_corruption", chunk_size=64)
    assert model.piece_to_id("<extra_id_0>") in made.records()[0]["inputs"]


def test_the_sample_is_seeded_and_bounded(tmp_path):
    corpus = write_jsonl(tmp_path / "a.jsonl", random_documents(2000))
    runs = [
        train(tmp_path / str(number), "--vocab_size", 600, "--sample_size", "20kB", "--seed", seed, corpus=corpus)
        for number, seed in enumerate([0, 0, 1])
    ]
    assert pieces(runs[0][1]) == pieces(runs[1][1]) != pieces(runs[2][1])
    assert 17 < float(re.search(r"on ([\d.]+) kB", runs[0][0].stderr)[1]) <= 20


def test_it_remakes_the_sample_tokenizer(tmp_path):
    _, model = train(tmp_path, "--vocab_size", 2000, "--sentinels", 100, "--special_tokens", "<mask>")
    assert pieces(model) == pieces(
        sentencepiece.SentencePieceProcessor(model_file=str(PRESETS / "sample/tokenizer.model"))
    )
    assert "--overwrite" in command("train-tokenizer", "--input", CORPUS, "--output_dir", tmp_path).stderr


def test_a_vocabulary_too_large_for_the_corpus(tmp_path):
    done = command("train-tokenizer", "--input", CORPUS, "--output_dir", tmp_path, "--quiet")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    assert re.search(r"--vocab_size \d+ or less", done.stderr)


def test_settings_come_from_a_file_and_flags_win(tmp_path):
    file = tmp_path / "train.toml"
    file.write_text(f"vocab_size = 500\nsentinels = 3\noutput_dir = 'new'\n[[input]]\npath = '{CORPUS}'\n")
    done = command("train-tokenizer", "--config", file, "--vocab_size", 600, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    model = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "new/tokenizer.model"))
    assert (len(model), pieces(model)[4:7]) == (600, [f"<extra_id_{n}>" for n in range(3)])
    file.write_text("vocab_size = 'many'\nsentinel = 3\n")
    errors = command("train-tokenizer", "--config", file, "--input", CORPUS).stderr
    assert '--vocab_size is "many"' in errors
    assert "Did you mean sentinels?" in errors


def test_the_main_jobs_file_trains_the_tokenizer_that_the_job_adds_tokens_to(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"body": f"{text} 5mm³"} for text in random_documents(200)])
    (tmp_path / "job.toml").write_text(
        "encoder_path = 'tokenizer'\noutput_dir = 'out'\nadd_tokens = ['mm³']\nchunk_size = 16\n"
        "[[input]]\npath = 'a.jsonl'\ntext_field = 'body'\n",
        "utf-8",
    )
    assert command("train-tokenizer", "--config", "job.toml", "--vocab_size", 500, cwd=tmp_path).returncode == 0
    assert command("create", "--config", "job.toml", cwd=tmp_path).returncode == 0
    manifest = json.loads((tmp_path / "out/dataset.manifest.json").read_text("utf-8"))
    assert manifest["tokenizer"]["added_token_matches"] == {"mm³": 200}
    assert command("verify", "out", cwd=tmp_path).returncode == 0
