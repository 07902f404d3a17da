"""Opens a `tokenizer.json`, or the vocabulary files that stand for one."""

import re
from dataclasses import replace

import orjson

from pipeline.config import Config
from pipeline.errors import FETCH_AGAIN, SettingsError
from pipeline.hashing import content_digest
from pipeline.tokenization import roles, specs
from pipeline.tokenization.added_tokens import add_tokens, wanted_tokens
from pipeline.tokenization.huggingface import HuggingFaceTokenizer
from pipeline.tokenization.load import hidden_name
from pipeline.tokenization.locate import TokenizerFiles
from pipeline.tokenization.opened import Opened
from pipeline.tokenizer import TokenizerInfo


def open_json(files: TokenizerFiles, config: Config, chat_template: str | None) -> Opened:
    spec = specs.read_spec(files)
    try:
        original = HuggingFaceTokenizer(orjson.dumps(spec), {}, {}, parses=True)
    except Exception as error:  # the old library raises nothing narrower
        fix = "It was saved by tokenizers 1.x: upgrade." if "version" in str(error) else FETCH_AGAIN
        raise SettingsError(f"tokenizer {files.name} cannot be loaded: {error}", fix) from error
    ids = {token: token_id for token_id, token in original.vocabulary().items()}
    _mark_special(spec, files, ids)
    before = _controls(spec, ids)
    wanted = wanted_tokens(config.add_tokens)
    if wanted:
        # What we or the template place between texts must not be within the text's reach.
        markers = set(re.findall(r"<[^<>\s]+>|\[[A-Z_/]+\]", chat_template or "") if config.objective == "sft" else ())
        add_tokens(spec, ids, wanted, config.reuse_unused_tokens, {*markers, *config.separator, config.pad_token})
    controls, model = _controls(spec, ids), spec["model"]

    unknown = model.get("unk_id", ids.get(model.get("unk_token")))
    plain, templated = original.encode(["a"])[0].tolist(), original.with_template("a")
    by_model = {role.removesuffix("_token"): ids.get(name) for role, name in (spec.get("role_to_token") or {}).items()}
    found = roles.find_roles(
        files, ids, before, {role: n for role, n in (by_model | {"unk": unknown}).items() if n is not None}
    )
    begins, ends = templated[:1] != plain[:1], templated[-1:] != plain[-1:]
    if begins and not {"bos", "cls"} & found.keys():
        found["bos"] = templated[0]
    if ends and not {"eos", "sep"} & found.keys():
        found["eos"] = templated[-1]

    saved = orjson.dumps(spec)
    info = TokenizerInfo(
        files.name,
        specs.model_kind(spec),
        "tokenizers",
        content_digest(saved).hex(),
        max(ids.values()) + 1,
        found,
        controls,
    )
    info = replace(
        info,
        added={entry["content"]: ids[entry["content"]] for entry in spec["added_tokens"] if not entry["special"]},
        requested=tuple(token for token in wanted if token not in controls),
        unknown=unknown,
        missing_bytes=specs.missing_bytes(spec),
        template_begins=begins,
    )
    hidden = {name: hidden_name(token_id, info.digest) for name, token_id in controls.items()}
    encoding = saved if config.on_special_token == "parse" else orjson.dumps(specs.with_tokens_renamed(spec, hidden))
    return Opened(info, {token_id: token for token, token_id in ids.items()}, saved, encoding)


def _controls(spec: specs.Spec, ids: dict[str, int]) -> dict[str, int]:
    return {entry["content"]: ids[entry["content"]] for entry in spec["added_tokens"] if entry["special"]}


def _mark_special(spec: specs.Spec, files: TokenizerFiles, ids: dict[str, int]) -> None:
    """Also marks what the configs call special, and conventional names that training cannot have made."""
    entries = {entry["content"]: entry for entry in spec["added_tokens"]}
    unmarked = {
        token for token in ids if token in roles.CONVENTIONAL or token.startswith("<extra_id_")
    } - entries.keys()
    if unmarked:
        unmarked -= {"".join(pair) for pair in specs.merge_pairs(spec)}
    matched_in_text = set(files.settings("tokenizer_config.json").get("tokens_matched_in_text") or ())
    for token in sorted((unmarked | roles.declared_special(files)) & ids.keys() - matched_in_text):
        if token in entries:
            entries[token]["special"] = True
        elif re.fullmatch(r"[<\[].+[>\]]", token):  # a config may name "!" or a line break as its padding
            spec["added_tokens"].append(specs.added_token(ids[token], token, special=True))
