"""Packs the installed package as a wheel for remote workers.

No build tool is used, because an installed package has no source tree. The wheel pins the launcher's own versions,
so that workers give the same ids, and leaves out TensorFlow, which workers never import.
"""

import base64
import hashlib
import importlib.metadata
import importlib.util
import zipfile
from pathlib import Path
from typing import Any

import pipeline

_NEEDED_BY_WORKERS = ("ftfy", "google-crc32c", "jinja2", "msgspec", "orjson", "sentencepiece", "tokenizers", "xxhash")
_NEEDED_BY_FILTERS = ("cloudpickle", "py3langid")  # where the launcher has them


def build_wheel(folder: str) -> str:
    """Writes the wheel into a folder, and returns its path."""
    package = Path(pipeline.__file__).parent
    name = f"tfrecord_pipeline-{pipeline.__version__}"
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in sorted(package.rglob("*.py"))}
    requirements = [f"{library}=={importlib.metadata.version(library)}" for library in _NEEDED_BY_WORKERS]
    requirements += ["numpy>=2.0", "protobuf", "pyarrow>=18", "backports.zstd; python_version < '3.14'"]
    if importlib.util.find_spec("boto3"):  # Beam's image promises only the gcp extra
        requirements.append("boto3>=1.36")
    if importlib.util.find_spec("warcio"):
        requirements.append("warcio>=1.7.5,<2")
    if importlib.util.find_spec("gigatoken"):
        requirements += [f"gigatoken=={importlib.metadata.version('gigatoken')}", "psutil>=5.9"]
    if importlib.util.find_spec("array_record"):
        requirements.append(f"array-record=={importlib.metadata.version('array-record')}")
    requirements.append("huggingface-hub>=1.0,<3")
    for library in filter(importlib.util.find_spec, _NEEDED_BY_FILTERS):
        requirements.append(f"{library}=={importlib.metadata.version(library)}")
    metadata = ["Metadata-Version: 2.1", "Name: tfrecord-pipeline", f"Version: {pipeline.__version__}"]
    files[f"{name}.dist-info/METADATA"] = _lines(metadata + [f"Requires-Dist: {one}" for one in requirements])
    files[f"{name}.dist-info/WHEEL"] = _lines(
        ["Wheel-Version: 1.0", "Generator: tfrecord-pipeline", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    )
    record = [f"{path},sha256={_digest(content)},{len(content)}" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = _lines([*record, f"{name}.dist-info/RECORD,,"])
    path = str(Path(folder, f"{name}-py3-none-any.whl"))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, content in files.items():
            wheel.writestr(member, content)
    return path


def has_image(options: dict[str, Any], on_dataflow: bool) -> bool:
    """Whether Beam's options name an image, or another environment, that the user has prepared for the workers."""
    return bool(options["sdk_container_image"] or (options["environment_config"] and not on_dataflow))


def needs_wheel(options: dict[str, Any], on_dataflow: bool) -> bool:
    """Whether a remote runner's workers start from Beam's own image."""
    return not has_image(options, on_dataflow) and options["environment_type"] in (None, "DOCKER")


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _digest(content: bytes) -> str:
    """A file's hash, as a wheel's RECORD writes it."""
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
