"""usage: deb.py PACKAGE

Installs the .deb under the running systemd, and checks its units. run.sh calls this in the virtual machine.
"""
import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable

IMAGE, TOKEN = "sandq-python:local", "token-of-the-package-test-0123456789"
PATIENCE = 900  # seconds, since the machine is emulated
SANDBOXES = f"""
sandboxes:
  default: {{image: "{IMAGE}", spares: 0, timeout_seconds: {PATIENCE}}}
  machine: {{image: "{IMAGE}", spares: 0, timeout_seconds: {PATIENCE}, profile: machine}}
"""
SETTINGS = f"SANDQ_TOKEN={TOKEN}\nSANDQ_CONCURRENCY=2\nSANDQ_DRAIN_SECONDS=120\n"
SESSION = "/v1/sessions/agent/user/kept"
FILES = SESSION + "/files?sandbox=machine&path="


def shell(command: str) -> str:
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def call(method: str, path: str, body: Any = None, token: str = TOKEN) -> tuple[int, Any]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request("http://127.0.0.1:8080" + path, data, headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
            return answer.status, json.load(answer) if "json" in answer.headers.get_content_type() else answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


def expect(what: str, got: Any, want: Any) -> None:
    if got != want:
        raise AssertionError(f"{what}: got {got!r}, want {want!r}")
    print("  ok:", what, flush=True)


def await_that(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(5)


def status_of(unit: str, name: str) -> str:
    return shell(f"systemctl show --value --property {name} {unit}")


def await_log(unit: str, text: str, after: str = "") -> str:
    """Waits for a line of a run other than that one, and returns the id of its run."""
    def logged() -> bool:
        run = status_of(unit, "InvocationID")
        return run not in ("", after) and text in shell(f"journalctl --output cat _SYSTEMD_INVOCATION_ID={run}")
    await_that(f"{unit} logs {text!r}", logged)
    return status_of(unit, "InvocationID")


def run(job: dict[str, Any]) -> tuple[str, str]:
    code, result = call("POST", "/v1/jobs?wait=true", job)
    if code != 200:
        raise AssertionError(f"{code}: {result!r}")
    restored = " in a restored session" if result.get("sandbox", {}).get("restored") else ""
    return result["status"] + restored, result.get("stdout", "") + result.get("error", "")


def in_session(script: str) -> tuple[str, str]:
    return run({
        "sandbox": "machine", "scope": "session", "identity": {"agent": "agent", "user": "user", "session": "kept"},
        "require_state": True, "command": ["sh", "-c", script],
    })


def check_worker(unit: str, containers: Callable[[], list[str]]) -> None:
    print(unit, flush=True)
    shell(f"systemctl start {unit}")
    first = await_log(unit, "taking jobs")
    expect("a job runs through the server", run({"code": "print(6 * 7)"}), ("succeeded", "42\n"))
    code, session = call("PUT", SESSION + "?sandbox=machine", {"lifetime_seconds": 7200})
    expect("a session is leased", code if code == 201 else session, 201)
    expect("this engine has its container", bool(containers()), True)
    code, process = call("POST", SESSION + "/processes?sandbox=machine", {"command": ["sleep", "7200"]})
    expect("it starts a process", code, 201)
    look = f"kill -0 {process['pid']} && cat /note"

    with ThreadPoolExecutor() as background:
        script = "echo before >/note; until [ -e /go ]; do sleep 5; done; echo during >>/note"
        running = background.submit(in_session, script)
        await_that("the job runs", lambda: call("GET", FILES + "/note")[0] == 200)
        shell(f"systemctl restart --no-block {unit}")
        await_log(unit, "draining")
        expect("a draining worker still takes a file", call("PUT", FILES + "/go", "")[0] // 100, 2)
        expect("a restart lets that job finish", running.result(), ("succeeded", ""))
    second = await_log(unit, "resumed a session", after=first)
    expect("the session keeps its files and process", in_session(look), ("succeeded", "before\nduring\n"))

    # The worker is frozen first, so that only its journal can tell Redis of the session.
    pid = status_of(unit, "MainPID")
    shell(f"kill -STOP {pid}; redis-cli flushall; kill -KILL {pid}")
    await_log(unit, "resumed a session", after=second)
    expect("and outlives both a killed worker and Redis's data", in_session(look), ("succeeded", "before\nduring\n"))

    expect("it is closed", call("DELETE", SESSION + "?sandbox=machine")[0] // 100, 2)
    shell(f"systemctl stop {unit}")
    expect("the worker stops by itself", status_of(unit, "Result"), "success")
    expect("no container is left", containers(), [])
    await_that("its helpers have ended", lambda: status_of(unit, "TasksCurrent") in ("0", "[not set]"))


def main(package: str) -> None:
    shell(f"dpkg --install {package}")
    expect("only root can read the settings", shell("stat --format %a:%U /etc/default/sandq"), "600:root")
    Path("/etc/sandq/sandq.yaml").write_text(SANDBOXES)
    with open("/etc/default/sandq", "a") as settings:
        settings.write(SETTINGS)
    shell("systemctl daemon-reload && systemctl enable sandq-worker sandq-worker-oci sandq-serve")
    shell("systemctl start redis-server sandq-serve")
    await_log("sandq-serve", "listening")
    expect("the server wants its token", call("GET", "/v1/sessions", token="another")[0], 401)

    check_worker("sandq-worker", lambda: shell("docker ps --all --quiet --filter label=sandq.instance").split())

    engine = Path("/var/lib/sandq-oci/engine")
    shell(f"docker save {IMAGE} | sandq images import --engine oci --engine-dir {engine} -")
    shell("systemctl stop docker.socket docker")
    check_worker("sandq-worker-oci", lambda: [folder.name for folder in (engine / "containers").iterdir()])

    shell("systemctl stop sandq-serve")
    expect("the server stops by itself", status_of("sandq-serve", "Result"), "success")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Exception:
        print(shell("journalctl --no-pager --lines 80 --unit 'sandq-*'"), flush=True)
        raise
    finally:
        shell("systemctl stop 'sandq-*' redis-server; systemctl start docker")
