"""What the configs beside a bare SentencePiece model change about it, by the rules of transformers."""

from typing import Any

from pipeline.errors import SettingsError
from pipeline.tokenization import specs
from pipeline.tokenization.tokenizer_classes import class_family, is_loaded_as_generic, tokenizer_class
from pipeline.tokenization.tokenizer_files import TokenizerFiles

_RENUMBERING = (
    *("Bartpho", "Camembert", "LayoutXLM", "M2M100", "Marian", "MBart", "MBart50", "MLuke", "Nllb", "Pegasus"),
    *("PLBart", "SeamlessM4T", "Speech2Text", "XGLM", "XLMRoberta"),
)
_REWRITING = ("Albert", "BertJapanese", "Cpm", "GPTSw3", "RemBert", "Siglip", "XLNet")
_LLAMA_CLASSES = ("LlamaTokenizer", "CodeLlamaTokenizer")
_GENERIC_CLASSES = (None, "PreTrainedTokenizer", "TokenizersBackend")

# For a saved tokenizer_config.json: settings with which both we and transformers find the same rule again.
SETTINGS_BY_SPACE_PREFIX: dict[str | None, dict[str, Any]] = {
    None: {"tokenizer_class": "SentencePieceBackend"},
    "first": {"tokenizer_class": "TokenizersBackend", "legacy": False},
    "always": {"tokenizer_class": "LlamaTokenizer", "legacy": True},
}


def check_is_whole_tokenizer(files: TokenizerFiles, pieces: list[str]) -> None:
    """Refuses a model whose class does more than run SentencePiece."""
    family = class_family(files)
    beside = files.json_object("tokenizer.json")
    models_own = specs.model_vocabulary(beside) if "model" in beside else {}
    if family in _RENUMBERING or any(models_own.get(piece, at) != at for at, piece in enumerate(pieces)):
        what = "numbers its tokens differently from its SentencePiece file"
    elif family in _REWRITING or files.tokenizer_config.get("do_lower_case"):
        what = "rewrites text before its SentencePiece file sees it"
    else:
        if beside:
            files.warnings.append(
                f"{files.name} gives SentencePiece's ids. The tokenizer.json beside it may spell some texts otherwise."
            )
        return
    raise SettingsError(
        f"the model beside {files.name} {what}",
        "Use the model's tokenizer.json. For SentencePiece's own ids, copy the .model file to another folder.",
    )


def find_space_prefix(files: TokenizerFiles) -> str | None:
    """Which stretches of text between special tokens get a space before them: "first", "always" or "never".

    None leaves it to the model.
    """
    settings = files.tokenizer_config
    name = tokenizer_class(files)
    if name in _LLAMA_CLASSES and not is_loaded_as_generic(files):
        if settings.get("add_prefix_space") is False:
            return "never"
        return "always" if settings.get("legacy") else "first"
    if settings.get("legacy", True):
        return None
    if name == "SentencePieceBackend":
        return "never"
    return "first" if name in (*_LLAMA_CLASSES, *_GENERIC_CLASSES) else None
