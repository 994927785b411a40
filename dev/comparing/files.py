"""The error that a user is shown, and reading and writing small files."""

import json
import os
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class BadInput(Exception):
    """A mistake in an option or a file. The message names it, and says what to do."""


def read_json(path: Path) -> Json:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: it is not JSON ({error}). Restore the file.") from error
    if not isinstance(value, dict):
        raise BadInput(f"{path}: it holds no JSON object. Restore the file.")
    return value


def write_whole(path: Path, content: str | bytes) -> None:
    """An interruption leaves the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
    os.replace(partial, path)


def write_json(path: Path, value: Json) -> None:
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def check_format(path: Path, stored: Json, newest: int) -> None:
    version = stored.get("format", 1)
    if not isinstance(version, int) or version > newest:
        raise BadInput(
            f"{path}: its format is {version}, and this build reads up to {newest}. Use a newer one."
        )
