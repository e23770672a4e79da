# SPDX-License-Identifier: MIT
"""This host as a place to run commands."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from seimi_common.system import require_program
from seimi_lab.place import Place, Process, Word

# For hardened programs that run here only to be built or counted. With keys it changes nothing.
UNISOLATED = {"SEIMI_ALLOW_UNISOLATED": "1"}


class NativeProcess(Process):
    """A process on this host. It gets SIGTERM if ours dies without stopping it."""

    def __init__(self, args: Sequence[str], input: bytes = b"", **options: Any) -> None:
        super().__init__(args)
        self._files = [tempfile.TemporaryFile("a+b") for _ in range(3)]  # noqa: SIM115
        self._files[0].write(input)
        self._files[0].seek(0)
        streams = dict(zip(("stdin", "stdout", "stderr"), self._files, strict=True))
        started: Future[int] = Future()
        threading.Thread(target=self._keep, args=(started, streams | options), daemon=True).start()
        self.pid = started.result()

    def _keep(self, started: Future[int], options: dict[str, Any]) -> None:
        # The death signal follows the thread that forked, so that thread must outlast the child.
        try:
            setpriv = require_program("setpriv", "util-linux")
            child = subprocess.Popen(
                [setpriv, "--pdeathsig=TERM", "--", *self.args], start_new_session=True, **options
            )
        except Exception as error:
            started.set_exception(error)
        else:
            started.set_result(child.pid)
            self._finish(child.wait())

    def output(self, fd: int) -> bytes:
        file = self._files[fd].fileno()
        return os.pread(file, os.fstat(file).st_size, 0)

    def _kill(self, target: int, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(target, number)

    def __del__(self) -> None:
        for file in self._files:
            file.close()


class Native(Place):
    """This host. Every command runs behind `prefix`, such as nsenter and its arguments."""

    def __init__(self, prefix: Sequence[Word] = ()) -> None:
        self._prefix = prefix
        self._processes: list[Process] = []
        self._starting = threading.Lock()
        self._folders: list[Path] = []
        self._ports: set[int] = set()

    def start(
        self,
        *command: Word,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes = b"",
    ) -> Process:
        process = NativeProcess(
            [str(word) for word in (*self._prefix, *command)],
            input.encode() if isinstance(input, str) else input,
            cwd=cwd,
            env={**os.environ, **(env or {})},
        )
        with self._starting:
            self._processes = [*(each for each in self._processes if each.poll() is None), process]
        return process

    def temp_dir(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="seimi-lab-"))
        folder.chmod(0o755)
        self._folders.append(folder)
        return folder

    def free_port(self) -> int:
        while True:  # the kernel may offer a port again until its taker has bound it
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port: int = probe.getsockname()[1]
            if port not in self._ports:
                self._ports.add(port)
                return port

    def close(self) -> None:
        while self._processes:
            self._processes.pop().stop()
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)
