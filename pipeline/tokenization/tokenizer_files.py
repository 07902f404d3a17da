"""A tokenizer's files in memory, and what the transformers class that they name implies.

We do not import transformers, so the tables here repeat what its tokenizer classes do by default.
"""

import functools
import json
from dataclasses import dataclass
from typing import Any

from pipeline.common.errors import SettingsError
from pipeline.tokenization.tokenizer import TEXT, Slot, Template, TokenizerInfo

KINDS_OF_FILE = (
    "Give a tokenizer.json, a SentencePiece .model, tekken.json, a tiktoken rank file, vocab.json with merges.txt, "
    "vocab.txt, or their folder."
)
TOOL_TEMPLATE_FILE = "additional_chat_templates/tool_use.jinja"
COMPANIONS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "chat_template.jinja",
    "chat_template.json",
    TOOL_TEMPLATE_FILE,
    "merges.txt",
    "vocab.bpe",
)

USE_JSON = "Use the model's tokenizer.json, which transformers' save_pretrained writes."

_END_OF_TEXT = "<|endoftext|>"
_BERT = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_QWEN = {"eos": _END_OF_TEXT, "unk": _END_OF_TEXT, "pad": _END_OF_TEXT}
_ROBERTA = _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}

# The special tokens that a class has by default.
DEFAULT_TOKENS: dict[str, dict[str, str]] = {
    "PreTrainedTokenizer": {},
    "TokenizersBackend": {},
    "SentencePieceBackend": {},
    "BertTokenizer": _BERT,
    "GPT2Tokenizer": {"bos": _END_OF_TEXT, "eos": _END_OF_TEXT, "unk": _END_OF_TEXT},
    "GemmaTokenizer": {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"},
    "LlamaTokenizer": _LLAMA,
    "Qwen2Tokenizer": _QWEN,
    "Qwen3_5Tokenizer": _QWEN,
    "RobertaTokenizer": _ROBERTA,
    "XLMRobertaTokenizer": _ROBERTA,
    "CamembertTokenizer": _ROBERTA,
    "T5Tokenizer": {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
}

# Classes by what they do, each without its suffix "Tokenizer".
LIKE_BERT = (
    *("Bert", "ConvBert", "DistilBert", "DPRContextEncoder", "DPRQuestionEncoder", "DPRReader", "Electra", "Funnel"),
    *("LayoutLM", "Lxmert", "MobileBert", "MPNet", "Splinter", "SqueezeBert"),
)
LIKE_GPT2 = ("GPT2", "Roberta", "Bart", "CodeGen", "Deberta", "LED", "Longformer", "Luke", "Mvp", "Whisper")
_WITH_SEGMENT_IDS = {*LIKE_BERT, "Deberta", "DebertaV2"} - {"DistilBert", "DPRReader", "Funnel", "MPNet", "Splinter"}
_PADDED_ON_THE_LEFT = ("CodeLlama", "Cohere", "Gemma", "Llama", "XLNet")

# The class of a model whose configs name none.
_MODEL_TYPES = {
    "GPT2Tokenizer": ("gpt2", "gpt_neo", "gptj", "codegen", "opt", "phi"),
    "GPTNeoXTokenizer": ("gpt_neox", "mamba", "mpt", "olmo", "rwkv"),
    "RobertaTokenizer": ("roberta", "bart", "longformer"),
    "BertTokenizer": ("bert", "electra"),
    "MPNetTokenizer": ("mpnet",),
    "DebertaTokenizer": ("deberta",),
    "DebertaV2Tokenizer": ("deberta-v2",),
    "T5Tokenizer": ("t5", "mt5"),
    "GemmaTokenizer": ("gemma", "gemma2", "gemma3", "gemma3_text"),
    "WhisperTokenizer": ("whisper",),
    "Qwen2Tokenizer": ("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl"),
    "Qwen3_5Tokenizer": ("qwen3_5", "qwen3_5_moe"),
    "RoFormerTokenizer": ("roformer",),
    "AlbertTokenizer": ("albert",),
    "XLNetTokenizer": ("xlnet",),
    "XLMRobertaTokenizer": ("xlm-roberta", "xlm-roberta-xl"),
    "CamembertTokenizer": ("camembert",),
    "MBartTokenizer": ("mbart",),
    "M2M100Tokenizer": ("m2m_100",),
    "XGLMTokenizer": ("xglm",),
    "PLBartTokenizer": ("plbart",),
    "PegasusTokenizer": ("pegasus",),
}
_CLASS_BY_MODEL_TYPE = {model_type: name for name, model_types in _MODEL_TYPES.items() for model_type in model_types}
# For these, AutoTokenizer goes by the model's type even where a config names a class.
_TYPES_THAT_WIN = ("qwen2", "qwen3_5", "qwen3_5_moe")
# It gives these models the generic class, though their configs name Llama's.
_GENERIC_MODEL_TYPES = ("mistral", "mixtral", "ministral", "phi3", "phimoe", "jamba", "llava", "llava_next")

_WITH_BERT_TEMPLATE = ("Bert", "DistilBert", "Electra", "Deberta", "DebertaV2")
_WITH_ROBERTA_TEMPLATE = ("Roberta", "Bart", "LED", "Longformer", "Luke", "Mvp")
_WITH_BEGIN_TOKEN = ("CodeLlama", "Gemma", "Llama")  # for these, add_bos_token is true unless a config says otherwise


@dataclass(frozen=True)
class TokenizerFiles:
    """The main file, which holds the vocabulary, and the `COMPANIONS` and any tokenizer.json beside it."""

    name: str  # for messages
    main_name: str
    main: bytes
    companions: dict[str, bytes]
    hub_commit: str | None = None

    def json_object(self, name: str) -> dict[str, Any]:
        """A companion JSON file's content; empty if there is none."""
        try:
            content = json.loads(self.companions.get(name, b"{}"))
        except ValueError as error:
            raise SettingsError(f"{name} beside tokenizer {self.name} is not valid JSON: {error}", "Fix it.") from error
        except RecursionError:
            raise SettingsError(f"{name} beside tokenizer {self.name} is nested too deeply", "Fix it.") from None
        return content if isinstance(content, dict) else {}

    @functools.cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        """The content of tokenizer_config.json."""
        return self.json_object("tokenizer_config.json")

    @functools.cached_property
    def model_config(self) -> dict[str, Any]:
        """The content of config.json. Of a multimodal model, the settings for text win."""
        config = self.json_object("config.json")
        return config | config["text_config"] if isinstance(config.get("text_config"), dict) else config


def tokenizer_class(files: TokenizerFiles) -> str | None:
    """The class that the configs name, without its suffix "Fast"; else that of the model's type, if we know it."""
    name = files.tokenizer_config.get("tokenizer_class") or files.model_config.get("tokenizer_class")
    model_type = str(files.json_object("config.json").get("model_type"))
    if isinstance(name, str) and model_type not in _TYPES_THAT_WIN:
        return name.removesuffix("Fast")
    return _CLASS_BY_MODEL_TYPE.get(model_type)


def class_family(files: TokenizerFiles) -> str:
    """The class without its suffix "Tokenizer". It is empty if the class is not known."""
    return (tokenizer_class(files) or "").removesuffix("Tokenizer")


def is_loaded_as_generic(files: TokenizerFiles) -> bool:
    """Whether AutoTokenizer ignores the class that the configs name."""
    return files.json_object("config.json").get("model_type") in _GENERIC_MODEL_TYPES


def class_settings(files: TokenizerFiles, info: TokenizerInfo) -> dict[str, Any]:
    """The settings in which the tokenizer's class differs from the generic one."""
    family = class_family(files)
    settings: dict[str, Any] = {"padding_side": "right"}
    if family in _PADDED_ON_THE_LEFT and not is_loaded_as_generic(files):
        settings["padding_side"] = "left"
    if family in _WITH_SEGMENT_IDS or (not family and info.kind == "WordPiece" and "cls" in info.roles):
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    return settings


def template_of_class(files: TokenizerFiles, roles: dict[str, int]) -> Template:
    """The template that transformers gives a tokenizer whose own file has none."""
    family = class_family(files)
    first = Slot(roles.get("cls", roles.get("bos")))
    last = Slot(roles.get("sep", roles.get("eos")))
    has_both = TEXT not in (first, last)
    if (
        family in _WITH_BERT_TEMPLATE or files.tokenizer_config.get("special_tokens_pattern") == "cls_sep"
    ) and has_both:
        return Template((first, TEXT, last), (first, TEXT, last, Slot(None, 1), Slot(last.token, 1)))
    if family in _WITH_ROBERTA_TEMPLATE and has_both:
        return Template((first, TEXT, last), (first, TEXT, last, last, TEXT, last))
    if family == "T5" and last != TEXT:
        return Template((TEXT, last), (TEXT, last, TEXT, last))
    if files.main_name.lower().endswith("tokenizer.json"):  # beside that file, transformers ignores add_bos_token
        return Template()
    begin = Slot(roles.get("bos", first.token))
    end = Slot(roles.get("eos", last.token))
    usually_begins = family in _WITH_BEGIN_TOKEN or ".model.v" in files.main_name  # as Mistral names its files
    before = [begin] if files.tokenizer_config.get("add_bos_token", usually_begins) and begin != TEXT else []
    after = [end] if files.tokenizer_config.get("add_eos_token") and end != TEXT else []
    single = (*before, TEXT, *after)
    return Template(single, (*single, *(Slot(slot.token, 1) for slot in single)))
