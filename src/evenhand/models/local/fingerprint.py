"""A digest of everything in a model's files that affects its replies.

Every byte of the weights counts, because a repair may change a single head and a sample of the
bytes would miss it. That stays cheap: the hub's cache names files by their SHA-256, and any other
large file is read once and remembered.
"""

import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from evenhand.errors import InputError
from evenhand.models.local.checkpoint import Checkpoint, read_settings
from evenhand.records import digest

_CONTENT = (
    "*.safetensors",
    "*.jinja",
    "*.model",
    "*.tiktoken",
    "added_tokens.json",
    "chat_template.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "vocab.*",
)
_SETTINGS = (
    "adapter_config.json",
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
)
_PROVENANCE = {"_name_or_path", "base_model_name_or_path", "name_or_path", "transformers_version"}
_SHA256 = re.compile("[0-9a-f]{64}")
_WORTH_REMEMBERING = 2**30


def fingerprint(checkpoint: Checkpoint, *, with_code: bool = False) -> str:
    """The same wherever the files are, and different once any weight or the tokenizer changes."""
    patterns = (*_CONTENT, "*.py") if with_code else _CONTENT
    try:
        return digest([_describe(folder, patterns) for folder in checkpoint.folders])
    except OSError as error:
        raise InputError(f"{checkpoint.name} cannot be read ({error}). Check its files.") from error


def _describe(folder: Path, patterns: tuple[str, ...]) -> dict[str, object]:
    files = sorted({file for pattern in patterns for file in folder.glob(pattern)})
    with ThreadPoolExecutor() as pool:
        hashes = pool.map(_content_hash, files)
        description: dict[str, object] = {file.name: next(hashes) for file in files}
    for name in _SETTINGS:
        if (folder / name).is_file():
            settings = read_settings(folder / name)
            description[name] = {key: settings[key] for key in settings.keys() - _PROVENANCE}
    return description


def _content_hash(file: Path) -> str:
    file = file.resolve()
    if file.parent.name == "blobs" and _SHA256.fullmatch(file.name):
        return file.name
    status = file.stat()
    if status.st_size < _WORTH_REMEMBERING:
        return _sha256(file)
    # Unlike the modification time, the change time cannot be set back by a copying tool.
    state = digest(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    memo = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evenhand", state)
    with suppress(OSError):
        if _SHA256.fullmatch(remembered := memo.read_text()):
            return remembered
    content_hash = _sha256(file)
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(content_hash)
    return content_hash


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
