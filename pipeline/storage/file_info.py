"""What a disk or an object store says about one file."""

import os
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
        return (self.size, self.version) == (other.size, other.version)


def local_info(path: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, str(status.st_mtime_ns), str(status.st_ino))
