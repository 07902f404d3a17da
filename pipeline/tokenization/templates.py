"""Finds a tokenizer's template: from what its library does with a text, else from its class in transformers."""

from collections.abc import Sequence

from pipeline.errors import SettingsError
from pipeline.template import TEXT, Slot, Template
from pipeline.tokenization.tokenizer_classes import tokenizer_class
from pipeline.tokenization.tokenizer_files import TokenizerFiles
from pipeline.tokenizer import TokenizerInfo

_LIKE_BERT = ("Bert", "DistilBert", "Electra", "Deberta", "DebertaV2")
_LIKE_ROBERTA = ("Roberta", "Bart", "LED", "Longformer", "Luke", "Mvp")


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


def template_of_class(files: TokenizerFiles, info: TokenizerInfo) -> Template:
    """The template that transformers gives a tokenizer whose own file has none."""
    family = (tokenizer_class(files) or "").removesuffix("Tokenizer")
    roles = info.roles
    first = Slot(roles.get("cls", roles.get("bos")))
    last = Slot(roles.get("sep", roles.get("eos")))
    has_both = TEXT not in (first, last)
    if family in _LIKE_BERT and has_both:
        return Template((first, TEXT, last), (first, TEXT, last, Slot(None, 1), Slot(last.token, 1)))
    if family in _LIKE_ROBERTA and has_both:
        return Template((first, TEXT, last), (first, TEXT, last, last, TEXT, last))
    if family == "T5" and last != TEXT:
        return Template((TEXT, last), (TEXT, last, TEXT, last))
    before = [first] if files.tokenizer_config.get("add_bos_token") and first != TEXT else []
    after = [last] if files.tokenizer_config.get("add_eos_token") and last != TEXT else []
    single = (*before, TEXT, *after)
    return Template(single, (*single, *(Slot(slot.token, 1) for slot in single)))
