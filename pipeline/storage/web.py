"""Downloads http:// and https:// addresses, through requests. A download that breaks goes on from where it was.

The retries are urllib3's, but are applied here: its own would end once the headers have arrived, and would log an
address with its signature. The libraries are imported late, or every worker would load the TLS library.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import pipeline
from pipeline.common import events
from pipeline.common.errors import DataError, PipelineError, SettingsError, printable
from pipeline.storage.paths import without_secrets

_BLOCK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60
_RETRIES = 9  # in a row that bring no new byte; their pauses add up to four minutes
_RETRIES_WITHOUT_ANSWER = 2  # a host that has never answered is probably mistyped
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


def download(url: str) -> Iterator[bytes]:
    """The content at an address, in blocks. A download that cannot be completed is an error."""
    import requests
    from urllib3.exceptions import HTTPError, InvalidHeader
    from urllib3.util import Retry

    transfer = _Transfer(url)
    retry = first_retry = Retry(_RETRIES, backoff_factor=1, backoff_max=60, backoff_jitter=1)
    has_answered = False
    with _session() as session:
        while True:
            try:
                with session.get(url, headers=transfer.headers(), stream=True, timeout=_TIMEOUT_SECONDS) as response:
                    has_answered = True
                    response.raise_for_status()
                    for block in transfer.new_blocks(response):
                        retry = first_retry
                        yield block
                return
            except requests.HTTPError:
                reason = printable(f"status {response.status_code} {response.reason}")
                if response.status_code not in _TRANSIENT_STATUSES:
                    raise transfer.failure(reason) from None
                refusal = response.raw  # it may say how long to wait
            except (ValueError, requests.TooManyRedirects):
                raise transfer.failure("it is not a valid address, or leads to none") from None
            except (OSError, HTTPError) as error:
                reason = _root_cause(error)
                refusal = None
            if len(retry.history) == (_RETRIES if has_answered else _RETRIES_WITHOUT_ANSWER):
                raise transfer.failure(reason)
            if has_answered and not retry.history:
                events.warn(f"{transfer.name}: {reason}; trying again for a few minutes")
            retry = retry.increment()
            try:
                retry.sleep(refusal)
            except InvalidHeader:
                retry.sleep()


class _Transfer:
    """What has been passed on of one address's content, over all the requests for it."""

    def __init__(self, url: str) -> None:
        self.name = printable(without_secrets(url))
        self._size = 0
        self._content = hashlib.sha256()
        self._version = ""

    def headers(self) -> dict[str, str]:
        """Asks for the rest, if the server names its versions. Otherwise the rest could be another file's."""
        return {"Range": f"bytes={self._size}-", "If-Range": self._version} if self._size and self._version else {}

    def new_blocks(self, response: Any) -> Iterator[bytes]:
        """The part of a response's body that has not been passed on yet."""
        total = 0
        if response.status_code == 206:
            rest = re.fullmatch(rf"bytes {self._size}-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if not rest or _version_of(response) not in ("", self._version):  # not all servers obey If-Range
                raise self._changed()
            total = int(rest[1])
        else:
            self._skip_known_bytes(response)
            self._version = _version_of(response)
        while block := response.raw.read1(_BLOCK_BYTES):
            self._size += len(block)
            self._content.update(block)
            yield block
        if self._size < total:
            raise OSError("the server sent only a part of the rest")

    def failure(self, reason: str) -> PipelineError:
        if self._size:
            return PipelineError(f"the download of {self.name} broke off: {reason}", "Run the command again.")
        return SettingsError(f"{self.name} cannot be fetched: {reason}", "Check the address and the network.")

    def _skip_known_bytes(self, response: Any) -> None:
        """Reads a whole file up to where the last response broke off, and checks that it is the same so far."""
        skipped = hashlib.sha256()
        left = self._size
        while left and (block := response.raw.read1(min(left, _BLOCK_BYTES))):
            skipped.update(block)
            left -= len(block)
        if skipped.digest() != self._content.digest():
            raise self._changed()

    def _changed(self) -> DataError:
        return DataError(f"{self.name} changed while it was downloaded", "Run the command again.")


def _session() -> Any:
    import ssl

    import requests

    session = requests.Session()
    # Wikimedia refuses the libraries' default names. A range must count the file's own bytes, so none are encoded.
    session.headers.update({"User-Agent": f"tfrecord-pipeline/{pipeline.__version__}", "Accept-Encoding": "identity"})
    session.verify = ssl.get_default_verify_paths().cafile or True  # the system's certificates, or SSL_CERT_FILE
    return session


def _version_of(response: Any) -> str:
    """What If-Range can name this content by. A weak ETag does not promise the same bytes."""
    tag: str = response.headers.get("ETag", "")
    if tag.startswith("W/"):
        return ""
    return tag or response.headers.get("Last-Modified", "")


def _root_cause(error: BaseException) -> str:
    """The innermost error's text. The outer ones quote the address, which may carry a signature."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return printable(re.sub(r"\?\S+", "", str(error)) or type(error).__name__)
