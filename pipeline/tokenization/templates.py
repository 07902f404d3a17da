"""Finds a tokenizer's template: from what its library does with a text, else from its class in transformers."""

from collections.abc import Sequence

from pipeline.common.errors import SettingsError
from pipeline.tokenization.tokenizer import TEXT, Slot, Template
from pipeline.tokenization.tokenizer_files import TokenizerFiles, class_family

_LIKE_BERT = ("Bert", "DistilBert", "Electra", "Deberta", "DebertaV2")
_LIKE_ROBERTA = ("Roberta", "Bart", "LED", "Longformer", "Luke", "Mvp")
_BEGINNING = ("CodeLlama", "Gemma", "Llama")  # for these, add_bos_token is true unless a config says otherwise


def slots_around(text: list[int], copies: int, ids: list[int], segment_ids: Sequence[int]) -> tuple[Slot, ...]:
    """The slots that made `ids` out of one or two copies of `text`."""
    slots = []
    position = 0
    while position < len(ids):
        is_text = bool(text) and ids[position : position + len(text)] == text
        slots.append(Slot(None if is_text else ids[position], segment_ids[position]))
        position += len(text) if is_text else 1
    if sum(slot.token is None for slot in slots) != copies:
        raise SettingsError(
            "the tokenizer's template does not hold each text once", "Check the post_processor in its tokenizer.json."
        )
    return tuple(slots)


def template_of_class(files: TokenizerFiles, roles: dict[str, int]) -> Template:
    """The template that transformers gives a tokenizer whose own file has none."""
    family = class_family(files)
    first = Slot(roles.get("cls", roles.get("bos")))
    last = Slot(roles.get("sep", roles.get("eos")))
    has_both = TEXT not in (first, last)
    if (family in _LIKE_BERT or files.tokenizer_config.get("special_tokens_pattern") == "cls_sep") and has_both:
        return Template((first, TEXT, last), (first, TEXT, last, Slot(None, 1), Slot(last.token, 1)))
    if family in _LIKE_ROBERTA and has_both:
        return Template((first, TEXT, last), (first, TEXT, last, last, TEXT, last))
    if family == "T5" and last != TEXT:
        return Template((TEXT, last), (TEXT, last, TEXT, last))
    if files.main_name.lower().endswith("tokenizer.json"):  # beside that file, transformers ignores add_bos_token
        return Template()
    begin = Slot(roles.get("bos", first.token))
    end = Slot(roles.get("eos", last.token))
    usually_begins = family in _BEGINNING or ".model.v" in files.main_name  # as Mistral names its files
    before = [begin] if files.tokenizer_config.get("add_bos_token", usually_begins) and begin != TEXT else []
    after = [end] if files.tokenizer_config.get("add_eos_token") and end != TEXT else []
    single = (*before, TEXT, *after)
    return Template(single, (*single, *(Slot(slot.token, 1) for slot in single)))


def start_of(slots: Sequence[Slot]) -> tuple[int, ...]:
    """The ids before the first text."""
    tokens = [slot.token for slot in slots]
    return tuple(token for token in tokens[: tokens.index(None)] if token is not None)


def as_settings(template: Template) -> dict[str, object]:
    """A template from `template_of_class`, as the config beside a SentencePiece model spells it."""
    ends = {"bos": template.single[0] != TEXT, "eos": template.single[-1] != TEXT}
    is_like_bert = template.added(1) == 2 and template.added(2) == 3
    pattern = "cls_sep" if is_like_bert else "_".join(role for role in ends if ends[role])
    # Some of transformers' classes read the first two, and some the last.
    return {"add_bos_token": ends["bos"], "add_eos_token": ends["eos"], "special_tokens_pattern": pattern or "none"}
