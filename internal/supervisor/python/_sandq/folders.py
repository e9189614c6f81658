"""The job's folders, and emptying them whatever a job did to them."""
from __future__ import annotations

import os
import stat

from . import linux

HOME_PARENT, HOME_NAME = "/sandq", "home"
HOME = f"{HOME_PARENT}/{HOME_NAME}".encode()
# The supervisor works in /tmp. On a FUSE storage driver, each walk through "/" is a call to its daemon.
JOB_PARENT, JOB = b"/tmp", b"job"
_home_parent = linux.open_first(HOME_PARENT)


def make_usual() -> None:
    os.mkdir(HOME_NAME, dir_fd=_home_parent)
    os.mkdir(JOB)


def remove_usual() -> None:
    os.rmdir(JOB)
    os.rmdir(HOME_NAME, dir_fd=_home_parent)


def empty(root: bytes) -> None:
    """Removes all that is below root, at any depth and with any modes. Nothing else may be running in it."""
    os.chdir(root)
    device = os.stat(b".").st_dev
    entered: list[tuple[bytes, list[bytes]]] = []
    names = os.listdir(b".")
    while names or entered:
        if not names:
            name, names = entered.pop()
            os.chdir(b"..")
            os.rmdir(name)
        elif stat.S_ISDIR((status := os.lstat(name := names.pop())).st_mode):
            if status.st_dev != device:
                continue  # an image's volume, which is emptied in its own turn
            os.chmod(name, 0o700)
            os.chdir(name)
            entered.append((name, names))
            names = os.listdir(b".")
        else:
            os.unlink(name)
