"""Replacing a file all at once, or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from pathlib import Path


def replace_file(path: str | os.PathLike[str], data: bytes) -> None:
    """A file that exists keeps its permissions, and a link its target."""
    target = Path(os.path.realpath(path))
    mode = _present_mode(target)
    draft = target.parent.resolve(strict=True) / f".{target.name[:32]}.{secrets.token_hex(8)}.tmp"
    try:
        # Private from the start, in case the file that it replaces is.
        draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _present_mode(target: Path) -> int | None:
    """A rename would replace a device or a write-protected file, so those are refused here."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise ValueError(f"{target} is not a regular file, so it cannot be replaced.")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    return stat.S_IMODE(mode)
