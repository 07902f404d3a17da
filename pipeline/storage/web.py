"""Reads http:// and https:// addresses."""

import http.client
import urllib.request
from collections.abc import Iterator

from pipeline.common.errors import PipelineError, SettingsError
from pipeline.storage.paths import without_secrets


def download(url: str) -> Iterator[bytes]:
    """The content at an address, in blocks. A download that ends early is an error."""
    shown = without_secrets(url)
    try:
        response = urllib.request.urlopen(url, timeout=60)
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = "it is not a valid address" if isinstance(error, ValueError | http.client.InvalidURL) else error
        raise SettingsError(f"{shown} cannot be fetched: {reason}", "Check the address and the network.") from error
    with response:
        try:
            while block := response.read(1 << 20):
                yield block
            if response.length:
                raise OSError(f"{response.length} bytes did not arrive")
        except (OSError, http.client.HTTPException) as error:
            raise PipelineError(f"the download of {shown} broke off: {error}", "Run the command again.") from error
