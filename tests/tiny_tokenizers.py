"""Small tokenizers of every family, made from the sample corpus, so that tests need no download."""

import collections
import io
import json
import re
from pathlib import Path

import sentencepiece

ROOT = Path(__file__).parents[1]
CHAT_TEMPLATE = "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"


def sample_texts():
    lines = (ROOT / "examples/corpus/articles.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line)["text"] for line in lines]


def special(token_id, content):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": content, "special": True, **flags}


def spec(model, added, **parts):
    empty = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    return {"version": "1.0", **empty, **parts, "added_tokens": added, "model": model}


def byte_symbols():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in visible]
    return {byte: chr(byte) for byte in visible} | {byte: chr(256 + n) for n, byte in enumerate(others)}


def bpe_spec(texts=None):
    """Byte-level, with the end token at id 0, as gpt-neo's recipe has it. Common words are merged left to right."""
    symbols, names = byte_symbols(), ["<|endoftext|>", "<|start|>", "<|end|>"]
    tokens, merges = dict.fromkeys([*names, *symbols.values()]), []
    words = collections.Counter(re.findall(r" ?[A-Za-z]+", " ".join(texts or sample_texts())))
    for word in ["\n  ", "\n\n", "==", *(word for word, _ in words.most_common(200))]:
        spelled = "".join(symbols[byte] for byte in word.encode())
        for end in range(2, len(spelled) + 1):
            if spelled[:end] not in tokens:
                tokens[spelled[:end]] = None
                merges.append([spelled[: end - 1], spelled[end - 1]])
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges}
    return spec(model, [special(n, name) for n, name in enumerate(names)], pre_tokenizer=byte_level, decoder=byte_level)


def wordpiece_spec(texts=None):
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = collections.Counter(re.findall(r"[a-z]+", " ".join(texts or sample_texts()).lower()))
    letters = [chr(code) for code in range(33, 127) if not chr(code).isupper()]
    tokens = [*names, *(f"[unused{n}]" for n in range(4)), *letters, *(f"##{letter}" for letter in letters)]
    tokens += ["##ing", "##ed", "##er", *(word for word, _ in words.most_common(500))]
    vocabulary = {token: n for n, token in enumerate(dict.fromkeys(tokens))}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocabulary}
    flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    return spec(
        model | {"max_input_chars_per_word": 100},
        [special(n, name) for n, name in enumerate(names)],
        normalizer={"type": "BertNormalizer", **flags},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def numbered_words(folder, size):
    """Saves a tokenizer of any size, in which the word wN has the id N."""
    vocabulary = {"<|endoftext|>": 0} | {f"w{n}": n for n in range(1, size)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w1"}
    return save(folder, spec(model, [special(0, "<|endoftext|>")], pre_tokenizer={"type": "WhitespaceSplit"}))


def sentencepiece_model(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sample_texts()),
        model_writer=model,
        vocab_size=800,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()


def unigram_spec(model):
    """Like T5's: control tokens are also pieces, and the sentinels count down."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = [[processor.id_to_piece(n), processor.get_score(n)] for n in range(len(processor))]
    pieces += [[f"<extra_id_{n}>", 0.0] for n in reversed(range(100))]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    return spec(
        {"type": "Unigram", "unk_id": 2, "vocab": pieces},
        [special(n, piece) for n, (piece, _) in enumerate(pieces) if n < 3 or piece.startswith("<extra")],
        pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
        decoder=metaspace,
    )


def save(folder, tokenizer, **settings):
    """`tokenizer` is a spec or a SentencePiece model; `settings` go into tokenizer_config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(tokenizer, bytes):
        (folder / "spiece.model").write_bytes(tokenizer)
    else:
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def build_all(root):
    like_t5 = sentencepiece_model(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    like_llama = sentencepiece_model(
        model_type="bpe", byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False
    )
    return {
        "bpe": save(root / "bpe", bpe_spec(), chat_template=CHAT_TEMPLATE),
        "wordpiece": save(root / "wordpiece", wordpiece_spec()),
        "unigram": save(root / "unigram", unigram_spec(like_t5)),
        "sentencepiece": save(root / "sentencepiece", like_llama),
        "sentencepiece_unigram": save(root / "sentencepiece_unigram", like_t5),
    }
