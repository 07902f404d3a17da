"""Scores documents with the user's own fastText classifier.

A model may have several GB. So it travels as a file, and a process loads it once, however many steps use it.
"""

import functools
import importlib.util
import mmap
import os
import re
import struct
import threading
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from pipeline import storage
from pipeline.common.errors import SettingsError, did_you_mean, printable, quote
from pipeline.common.sizes import Sizes
from pipeline.common.values import listing
from pipeline.config import Config
from pipeline.config.steps import StepSpec
from pipeline.steps.base import JUDGED_CHARACTERS, PreparedStep, Ratio, Step
from pipeline.steps.batch import TextBatch
from pipeline.steps.files import check_unchanged, downloaded, file_digest, read_errors_explained, read_file_argument

_LABEL_PREFIX = "__label__"
_MAGIC = 793712314
_SUPERVISED = 3
_CENTROIDS = 256  # of a quantizer
_LOADING = threading.Lock()  # a cluster's worker runs tasks on several threads


class _Options(msgspec.Struct):
    label: str = ""
    field: str = "fasttext_score"
    min_score: Ratio = 0


@dataclass(frozen=True)
class _ModelFile:
    """A model's file. Copies of it are equal."""

    digest: str
    path: str = field(compare=False)
    local_path: str = field(default="", compare=False)  # where planning has hashed it


class _Model(NamedTuple):
    predictor: Any
    labels: list[str]


class FastText(Step):
    """`fasttext:MODEL,label=good,field=quality,min_score=0.5` sets a field to the probability of a label."""

    def __init__(self, spec: StepSpec, data: bytes) -> None:
        super().__init__(spec, data)
        self._options = read_file_argument(spec, _Options)[1]
        self.fields_set = (self._options.field,)
        with _LOADING:
            self._model = _load(_ModelFile(spec.version, os.fsdecode(data)))
        self._label = _full_label(self._options.label, self._model.labels)

    @classmethod
    def prepare(cls, kind: str, argument: Any, config: Config, sizes: Sizes) -> PreparedStep:
        spec = StepSpec(kind, argument, kind)
        path, options = read_file_argument(spec, _Options)
        if options.field in ("", "text", *config.text_field):
            raise SettingsError(
                f"--filter {kind} cannot put its score in the field {quote(options.field)}",
                "Name a new field, as in field=quality.",
            )
        data = os.fsencode(storage.absolute(path))
        with read_errors_explained(kind, path), downloaded(path) as local_path:
            digest, size = file_digest(local_path)
            _load(_ModelFile(digest, path, local_path))  # now, or it would be downloaded again
            spec = replace(spec, version=digest, file_bytes=size)
            return PreparedStep(replace(spec, fields_set=cls(spec, data).fields_set), data)

    def __call__(self, batch: TextBatch) -> None:
        scores = batch.set_score(self._options.field, map(self._score, batch.texts))
        batch.drop({position: "min_score" for position, score in enumerate(scores) if score < self._options.min_score})

    def _score(self, text: str) -> float:
        # fastText stops reading at a line break, and at the word </s>.
        line = " ".join(text[:JUDGED_CHARACTERS].replace("</s>", " ").splitlines())
        predictions = self._model.predictor.predict(f"{line}\n", len(self._model.labels), 0.0, "replace")
        probability = next((probability for probability, label in predictions if label == self._label), 0.0)
        return min(float(probability), 1.0)  # it adds 0.00001 to each


def _full_label(name: str, labels: list[str]) -> str:
    """The model's label of this name, which may lack the usual prefix."""
    for label in (name, _LABEL_PREFIX + name):
        if label in labels:
            return label
    names = [label.removeprefix(_LABEL_PREFIX) for label in labels]
    what = f"the model has no label {quote(name)}" if name else "no label is named"
    raise SettingsError(
        f"--filter fasttext: {what}; its labels are {listing(names)}",
        f"{printable(did_you_mean(name, names))}Name the one to score, as in fasttext:MODEL,label=LABEL.",
    )


@functools.lru_cache(8)
def _load(file: _ModelFile) -> _Model:
    if file.local_path or not storage.is_remote(file.path):
        return _load_local(file.local_path or file.path, file.path)
    with downloaded(file.path) as local_path:
        check_unchanged(file.path, file_digest(local_path)[0], file.digest)
        return _load_local(local_path, file.path)


def _load_local(path: str, name: str) -> _Model:
    if not importlib.util.find_spec("fasttext"):
        raise SettingsError(
            "--filter fasttext needs the fasttext extra", 'In the checkout, run: pip install ".[fasttext]"'
        )
    import fasttext

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            labels = _Layout(content).checked_labels()
        # Every package that installs `fasttext` has this object. The `predict` around it fails in some with NumPy 2.
        return _Model(fasttext.load_model(path).f, labels)
    except (ValueError, struct.error) as error:
        reason = "it is cut off" if isinstance(error, struct.error) else printable(str(error))
        raise SettingsError(
            f"--filter fasttext: {printable(name)} cannot be loaded: {reason}",
            "Name the .bin or .ftz file of a supervised model. If it is one, download it again.",
        ) from error


class _Layout:
    """Walks over a model's file. fastText does not notice a cut: it hangs, or scores with whatever is in memory."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content = content
        self._position = 0

    def checked_labels(self) -> list[str]:
        """The model's labels. Raises `ValueError` or `struct.error` unless the file is a whole classifier."""
        if self._read("i4x") != (_MAGIC,):
            raise ValueError("it is not a fastText model")
        if self._read("28xi24x") != (_SUPERVISED,):
            raise ValueError("it holds word vectors, and is not a classifier")
        words, label_count, pruned = self._read("4xII8xq")
        self._entries(words)
        labels = [self._entries(1)[0][:-10].decode(errors="replace") for _ in range(label_count)]
        self._position += 8 * max(pruned, 0)
        (is_quantized,) = self._read("?")
        self._skip_matrix(is_quantized)
        (has_quantized_output,) = self._read("?")
        self._skip_matrix(is_quantized and has_quantized_output)
        if self._position > len(self._content):
            raise ValueError("it is cut off")
        return labels

    def _read(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._content, min(self._position, len(self._content)))
        self._position += struct.calcsize(f"<{layout}")
        return values

    def _entries(self, count: int) -> re.Match[bytes]:
        """So many entries of the dictionary. Each is a word, a NUL, and nine bytes for its count and its type."""
        pattern = re.compile(rb"(?:[^\0]*+\0.{9}){%d}+" % min(count, 2**31), re.DOTALL)
        found = pattern.match(self._content, self._position)
        if not found:
            raise ValueError("it is cut off")
        self._position = found.end()
        return found

    def _skip_matrix(self, is_quantized: bool) -> None:
        if not is_quantized:
            rows, columns = self._read("QQ")
            self._position += 4 * rows * columns
            return
        has_norms, rows, code_bytes = self._read("?Q8xI")
        for size in [code_bytes, rows] if has_norms else [code_bytes]:  # each is followed by its quantizer
            self._position += size
            (dimension,) = self._read("I12x")
            self._position += 4 * _CENTROIDS * dimension
