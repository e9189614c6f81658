"""The zygote's work in a run of commands, which have no use for a copy of the interpreter.

It reads each step itself and starts it with vfork. Jobs' bytes then lie in its memory, which an exec
leaves behind but a fork would hand on: so PID 1 replaces it before the next Python step.
"""
from __future__ import annotations

import _socket
import os
import sys
from typing import NoReturn

from . import folders, news, request


def serve(socket: _socket.socket) -> NoReturn:
    del sys.path[0]  # the job's folder
    from subprocess import Popen  # only now, since each module makes every fork dearer

    def start() -> Popen[bytes] | None:
        if step := request.receive():
            try:
                env = {**os.environb, **step.env} if step.env else None
                return Popen(step.argv, env=env, close_fds=False, start_new_session=True)
            except OSError as error:
                request.report_not_found(step, error)
        return None

    reporter = news.Reporter(socket.fileno())
    reporter.ready()
    while socket.recvmsg(8, 64)[0]:
        process = start()
        os.closerange(0, request.FILE + 1)
        os.chdir(folders.JOB_PARENT)
        if process:
            reporter.follow(process.pid)
            process.returncode = 0  # it has been waited for
        else:
            reporter.never_started(request.NOT_RUN)
    os._exit(0)
