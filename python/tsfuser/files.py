"""Replacing a file in one step."""

import os
import shutil
import stat
import uuid
from pathlib import Path


def _copy_permissions(old: Path, new: Path) -> None:
    """Gives `new` the mode, the access lists and, as far as this user may, the owners of `old`."""
    status = old.stat()
    shutil.copystat(old, new)
    try:
        os.chown(new, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    except OSError:
        new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)  # what the old group could do is not for another


def write_whole(path: Path, contents: memoryview, new_mode: int) -> None:
    """Writes all of `contents` to `path`, or leaves it as it was. A symbolic link is followed.

    A file that exists keeps its permissions. A new one gets `new_mode`, less the umask.
    """
    exists = path.exists()
    if exists and not path.is_file():  # a pipe or a device is written to, and must not be replaced
        path.write_bytes(contents)
        return
    path = path.resolve()
    temporary = path.with_name(f".tsfuser-{uuid.uuid4().hex}")
    try:
        with open(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if exists else new_mode), "wb"
        ) as file:
            if exists:
                _copy_permissions(path, temporary)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
