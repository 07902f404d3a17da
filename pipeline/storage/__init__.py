"""Files on this machine, on gs:// and on s3://, behind one small interface. Paths are never globs here."""

from pipeline.storage.file_info import FileInfo, local_info
from pipeline.storage.files import (
    create,
    delete,
    delete_folder,
    delete_if_empty,
    delete_if_unchanged,
    is_file,
    list_files,
    move,
    open_read,
    read_bytes,
    read_into,
    read_range,
    stat,
    sync_folder,
    walk_objects,
    write_bytes,
)
from pipeline.storage.flags import client_flags, using
from pipeline.storage.paths import absolute, is_hub, is_remote, is_url, is_web, join, without_secrets
from pipeline.storage.pinned import limit_read_ahead, open_pinned

__all__ = [
    "FileInfo",
    "absolute",
    "client_flags",
    "create",
    "delete",
    "delete_folder",
    "delete_if_empty",
    "delete_if_unchanged",
    "is_file",
    "is_hub",
    "is_remote",
    "is_url",
    "is_web",
    "join",
    "limit_read_ahead",
    "list_files",
    "local_info",
    "move",
    "open_pinned",
    "open_read",
    "read_bytes",
    "read_into",
    "read_range",
    "stat",
    "sync_folder",
    "using",
    "walk_objects",
    "without_secrets",
    "write_bytes",
]
