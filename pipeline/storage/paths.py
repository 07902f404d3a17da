"""Paths and addresses as text, and what a disk or an object store says about one file."""

import os
import re
from typing import NamedTuple


class FileInfo(NamedTuple):
    """A file as it was when it was listed."""

    path: str
    size: int
    # Changes when the content does: the modification time, GCS's CRC32C or S3's ETag. It enters stored fingerprints.
    version: str
    # What a conditional request names: GCS's generation or S3's ETag. On a local disk it is the inode.
    generation: str = ""

    def has_content_of(self, other: "FileInfo") -> bool:
        """Whether both describe the same bytes, even if those were written twice."""
        return (self.size, self.version) == (other.size, other.version)


def local_info(path: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, str(status.st_mtime_ns), str(status.st_ino))


def is_url(path: str) -> bool:
    return "://" in path and re.match(r"[a-zA-Z][\w+.-]+://", path) is not None


def is_remote(path: str) -> bool:
    """Whether the path is on an object store."""
    return path.startswith(("gs://", "s3://"))


def is_hub(path: str) -> bool:
    """Whether the path is on the Hugging Face Hub, which holds only inputs."""
    return path.startswith("hf://")


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def without_secrets(path: str) -> str:
    """The path without the password or the signature that an address may carry."""
    if not is_url(path):
        return path
    query = r"\?[\w-]+=.*" if is_remote(path) or is_hub(path) else r"\?.*"  # there a bare ? is a wildcard
    return re.sub(rf"(?<=://)[^/]*@|{query}", "", path, flags=re.DOTALL)
