"""Downloading one file. It resumes where it stopped, and the file gets its name only once it is verified."""

import hashlib
import http.client
import re
import shutil
import ssl
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

ATTEMPTS = 4
TIMEOUT_SECONDS = 60
BLOCK_BYTES = 1 << 20

# Says what is wrong with a file, or returns None.
Check = Callable[[Path], str | None]


class DownloadError(Exception):
    """A failure, in words for the user, with the exit status that it deserves."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class StatedChecksum(urllib.request.HTTPRedirectHandler):
    """Hugging Face states a large file's SHA-256 in the reply that redirects to it. This keeps it."""

    sha256: str | None = None

    def http_response(self, request: urllib.request.Request, response: Any) -> Any:
        if stated := re.fullmatch(r'"?([0-9a-f]{64})"?', response.headers.get("X-Linked-ETag", "")):
            self.sha256 = stated[1]
        return response

    https_response = http_response


def has_sha256(expected: str) -> Check:
    def check(path: Path) -> str | None:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
        found = digest.hexdigest()
        return None if found == expected else f"its SHA-256 is {found[:12]}..., not {expected[:12]}..."

    return check


def append_rest(opener: urllib.request.OpenerDirector, url: str, partial: Path) -> None:
    """Asks for what the partial file lacks. A server that cannot resume sends all of it again."""
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
        resumed = response.status == http.HTTPStatus.PARTIAL_CONTENT
        with partial.open("ab" if resumed else "wb") as file:
            shutil.copyfileobj(response, file, BLOCK_BYTES)
        if response.length:
            raise ConnectionError(f"the connection closed with {response.length:,} bytes to go")


def transfer(url: str, partial: Path) -> str | None:
    """Completes the partial file, and returns the SHA-256 that the server stated, if any."""
    stated = StatedChecksum()
    opener = urllib.request.build_opener(stated)
    for attempt in range(ATTEMPTS):
        time.sleep(0.1 * (3**attempt - 1))
        try:
            append_rest(opener, url, partial)
            return stated.sha256
        except urllib.error.HTTPError as refusal:
            if refusal.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return stated.sha256  # there was nothing left to get
            reason = f"the server answers {refusal.code} {refusal.reason}"
            if refusal.code < 500 and refusal.code != http.HTTPStatus.TOO_MANY_REQUESTS:
                raise DownloadError(f"{url}: {reason}. If it has moved, give --mirror.") from None
        except urllib.error.URLError as failure:
            reason = str(failure.reason)
        except (ConnectionError, TimeoutError, ssl.SSLError, http.client.HTTPException) as failure:
            reason = str(failure)
    raise DownloadError(f"{url}: {reason}. Run the command again to go on from here.")


def download(url: str, path: Path, check: Check) -> None:
    if path.exists():
        if fault := check(path):
            raise DownloadError(f"{path}: {fault}. Delete it to download it again.", status=2)
        return
    print(f"getting {path}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")  # hidden, so that --train FOLDER passes over it
    stated = transfer(url, partial)
    if fault := check(partial) or (stated and has_sha256(stated)(partial)):
        partial.unlink()
        raise DownloadError(f"{url}: {fault}, so it was discarded. Run the command again.")
    partial.rename(path)
