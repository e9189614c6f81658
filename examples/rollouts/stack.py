"""A Redis, a worker with two slots and a server, which last as long as a `with` block."""
from __future__ import annotations

import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Stack:
    def __init__(self, config: Path) -> None:
        self._config = config

    def __enter__(self) -> Stack:
        with ExitStack() as started:
            self._started, self._folder = started, Path(started.enter_context(tempfile.TemporaryDirectory()))
            port, password = free_port(), secrets.token_hex()  # whoever can write to the queue can run code
            self._env = {
                **{name: value for name, value in os.environ.items() if not name.startswith("SANDQ_")},
                "SANDQ_REDIS": f"redis://:{password}@127.0.0.1:{port}", "SANDQ_CONFIG": str(self._config),
                "SANDQ_INSTANCE": f"rollouts-{os.getpid()}",
            }
            settings = self._folder / "redis.conf"
            settings.write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
            self._start("redis", "Ready to accept", "redis-server", str(settings))
            self._worker = self._start_worker("first")
            address = f"127.0.0.1:{free_port()}"
            self._start("serve", "listening", "sandq", "serve", "--listen", address)
            self.url, self._started = f"http://{address}", started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def restart_worker(self) -> None:
        self._worker.kill()
        self._worker.wait()
        self._worker = self._start_worker("second")

    def prepare_engine(self, images: list[str]) -> None:
        """Gives a second engine the images, as a registry would."""
        with subprocess.Popen(["docker", "save", *images], stdout=subprocess.PIPE) as save:
            command = ["sandq", *self._second_engine(), "images", "import", "-"]
            subprocess.run(command, stdin=save.stdout, stdout=subprocess.DEVNULL, env=self._env, check=True)

    def replace_engine(self) -> None:
        """Nothing uses the first engine once its worker has stopped."""
        first, self._worker = self._worker, self._start_worker("second", *self._second_engine())
        first.terminate()
        first.wait()

    def _second_engine(self) -> list[str]:
        return ["--engine", "oci", "--engine-dir", str(self._folder / "engine")]

    def resumed(self) -> int:
        return (self._folder / "second").read_text().count("resumed a session")

    def _start_worker(self, name: str, *flags: str) -> subprocess.Popen[bytes]:
        # Thirty budgets of 1 GiB fit in four, since an idle session counts for what it uses.
        command = ["sandq", "worker", "--concurrency", "2", "--memory-allowance", "4GiB", *flags]
        return self._start(name, "taking jobs", *command)

    def _start(self, name: str, ready: str, *command: str) -> subprocess.Popen[bytes]:
        log = self._folder / name
        with log.open("wb") as output:
            process = subprocess.Popen(command, env=self._env, cwd=self._folder, stdout=output, stderr=output)
        self._started.callback(process.wait)
        self._started.callback(process.terminate)
        while ready not in log.read_text():
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.05)
        return process
