"""System calls that the standard library lacks, and the descriptors that no job may inherit."""
from __future__ import annotations

import ctypes
import os
import select

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p
libc.prctl.argtypes = [ctypes.c_int] + [ctypes.c_ulong] * 4
# The same functions with no errno, argument types or release of the GIL, each of which touches pages.
cheap_libc = ctypes.PyDLL(None)

PR_SET_DUMPABLE = 4
SIGCHLD = 17
SIGINT = 2
SIGKILL = 9

private: set[int] = set()


def keep(fd: int) -> int:
    private.add(fd)
    return fd


# Held open, so that reading in it need not walk through "/"; see folders.py.
proc = keep(os.open("/proc", os.O_RDONLY))


def release(fd: int) -> None:
    private.remove(fd)
    os.close(fd)


def has_input(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(0))


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def set_dumpable(dumpable: bool) -> None:
    """A process that is not dumpable cannot be read or traced, even by its own user."""
    checked(libc.prctl(PR_SET_DUMPABLE, dumpable, 0, 0, 0))


def child_signals() -> int:
    """Makes SIGCHLD readable from a descriptor, since PID 1 must have no handlers."""
    mask = (1 << (SIGCHLD - 1)).to_bytes(128, "little")
    checked(libc.sigprocmask(0, mask, None))
    return keep(checked(libc.signalfd(-1, mask, os.O_NONBLOCK)))


def anonymous_memory(size: int, shared: bool = False) -> int:
    read_write, flags = 3, 0x21 if shared else 0x22
    return int(libc.mmap(None, ctypes.c_size_t(size), read_write, flags, -1, ctypes.c_long(0)))


def withhold_from_children(address: int, size: int) -> None:
    dont_fork = 10
    checked(libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), dont_fork))


def uninherited_memory(size: int) -> memoryview:
    address = anonymous_memory(size)
    withhold_from_children(address, size)
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def open_first(*paths: str) -> int | None:
    """Opens a kernel file whose place depends on the host; a sandboxed kernel may have none."""
    for path in paths:
        if os.path.exists(path):
            return keep(os.open(path, os.O_RDONLY))
    return None


def read_file(path: str, folder: int | None = None) -> bytes:
    """Reads a short kernel file; it is empty if there is none."""
    try:
        fd = os.open(path, os.O_RDONLY, dir_fd=folder)
    except OSError:
        return b""
    try:
        return os.read(fd, 2048)
    except OSError:  # its process has just ended
        return b""
    finally:
        os.close(fd)
