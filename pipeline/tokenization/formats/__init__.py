"""The table of file formats that can be read as a spec, the content of a `tokenizer.json`."""

from collections.abc import Callable
from typing import NamedTuple

from pipeline.config import Config
from pipeline.tokenization import specs
from pipeline.tokenization.formats import json_files, tiktoken_file, wordpiece
from pipeline.tokenization.tokenizer_files import TokenizerFiles


class SpecFormat(NamedTuple):
    """How to tell a format's files, and how to read them."""

    recognises: Callable[[TokenizerFiles], bool]
    read: Callable[[TokenizerFiles, Config], specs.Spec]


_FORMATS = (
    SpecFormat(json_files.recognises, json_files.read),
    SpecFormat(tiktoken_file.recognises, tiktoken_file.read),
    SpecFormat(wordpiece.recognises, wordpiece.read),
)


def find_format(files: TokenizerFiles) -> SpecFormat | None:
    """The first format that recognises the files."""
    return next((one for one in _FORMATS if one.recognises(files)), None)


def read_spec(files: TokenizerFiles, config: Config) -> specs.Spec:
    """The files' spec, with the tokens that their configs add, and without dropout."""
    spec_format = find_format(files)
    assert spec_format is not None
    spec = spec_format.read(files, config)
    spec["added_tokens"] = spec.get("added_tokens") or []
    if spec["model"].get("dropout"):
        spec["model"]["dropout"] = None
    specs.add_declared_tokens(spec, files)
    return spec
