"""A system call filter on top of Docker's own, inherited by every job."""
from __future__ import annotations

import ctypes
import errno
import os
import struct

from . import linux

# Each architecture's audit number, and its column in the rules.
ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

# Call numbers, then the argument and the value that are refused; None refuses the call outright.
PROTECTED = -1
RULES = [
    # A job has the supervisor's user, so it could otherwise starve it, or change what later jobs inherit.
    ((302, 261), 0, PROTECTED),  # prlimit64
    ((203, 122), 0, PROTECTED),  # sched_setaffinity
    ((144, 119), 0, PROTECTED),  # sched_setscheduler
    ((142, 118), 0, PROTECTED),  # sched_setparam
    ((314, 274), 0, PROTECTED),  # sched_setattr
    ((141, 140), 1, PROTECTED),  # setpriority
    ((141, 140), 0, 2),  # setpriority of a whole user
    ((251, 30), 1, PROTECTED),  # ioprio_set
    ((251, 30), 0, 3),  # ioprio_set of a whole user
    # Kernel surface that only newer engines deny.
    ((425, 425), None, 0),  # io_uring_setup
    ((41, 198), 0, 38),  # AF_ALG sockets
    ((41, 198), 0, 40),  # AF_VSOCK sockets
]

LOAD, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
NUMBER_OFFSET, ARCHITECTURE_OFFSET, FIRST_ARGUMENT = 0, 4, 16
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
X32_CALLS = 0x40000000


def assemble(architecture: int, column: int, pids: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    refuse = (RETURN, 0, 0, FAIL_WITH | errno.EPERM)
    program = [
        # The 32-bit tables number calls differently, and would be a way round the rules.
        (LOAD, 0, 0, ARCHITECTURE_OFFSET), (IF_EQUAL, 0, 2, architecture),
        (LOAD, 0, 0, NUMBER_OFFSET), (IF_AT_LEAST, 0, 1, X32_CALLS),
        (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS),
    ]
    for numbers, argument, value in RULES:
        for refused in pids if value == PROTECTED else (value,):
            test = [] if argument is None else [(LOAD, 0, 0, FIRST_ARGUMENT + 8 * argument), (IF_EQUAL, 0, 1, refused)]
            program += [(LOAD, 0, 0, NUMBER_OFFSET), (IF_EQUAL, 0, len(test) + 1, numbers[column]), *test, refuse]
    return program + [(RETURN, 0, 0, ALLOW)]


def protect(pid: int) -> None:
    """Guards PID 1 and pid. On another architecture, or under emulation, the scrub's check stands alone."""
    if os.uname().machine not in ARCHITECTURES:
        return
    program = assemble(*ARCHITECTURES[os.uname().machine], (1, pid))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    set_no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    linux.checked(linux.libc.prctl(set_no_new_privileges, 1, 0, 0, 0))
    result = linux.libc.prctl(set_seccomp, filter_mode, ctypes.addressof(header), 0, 0)
    if ctypes.get_errno() != errno.EINVAL:
        linux.checked(result)
