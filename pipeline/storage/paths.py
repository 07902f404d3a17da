"""Paths and addresses as text. Nothing here touches a disk or a network."""

import os
import re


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
