"""The server side of the worker protocol.

A worker is started as `python SCRIPT SOCKET_FD SCRATCH_DIRECTORY`. The first message is the job, which configures the
model; each later message requests a clip. Messages are JSON. A reply is a line of JSON, then any float32 samples.
"""

import json
import os
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

Message = dict[str, Any]
Synthesizer = Callable[[Message], tuple[Any, int]]  # maps a request to mono samples and their rate


class Rejected(Exception):
    """The clip is invalid but the model is still usable. The message is published."""


def serve_requests(load_synthesizer: Callable[[Message], Synthesizer]) -> None:
    """Serve clip requests. `load_synthesizer` imports upstream code itself, so import errors are reported too."""
    socket_fd, scratch_directory = int(sys.argv[1]), sys.argv[2]
    del sys.argv[1:]
    os.set_inheritable(socket_fd, False)
    connection = Connection(socket_fd)
    watchdog = threading.Thread(target=_exit_with_parent, args=(os.dup(0), scratch_directory), daemon=True)
    watchdog.start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # an interactive prompt in upstream code gets EOF instead of blocking

    def send_reply(header: Message, samples: bytes = b"") -> None:
        connection.send_bytes(json.dumps(header).encode() + b"\n" + samples)

    try:
        job = json.loads(connection.recv_bytes())
        _validate_device(job["device"])
        synthesize_clip = load_synthesizer({**job, "scratch": scratch_directory})
        send_reply({})
        while True:
            request = json.loads(connection.recv_bytes())
            try:
                samples, rate = synthesize_clip(request)
            except Rejected as rejection:
                send_reply({"rejected": str(rejection)})
            else:
                send_reply({"rate": int(rate)}, np.asarray(samples, "<f4").tobytes())
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{str(error)[:1000]} (at {frame.filename}:{frame.lineno})"
        with suppress(OSError):  # the parent has exited
            send_reply({"failed": f"raised {type(error).__name__}", "error": detail})
    watchdog.join()


def _validate_device(device: str) -> None:
    if device != "cpu":
        import torch

        if not torch.cuda.is_available():  # some upstream code would fall back to the CPU
            raise RuntimeError(
                f"PyTorch {torch.__version__} in {sys.prefix} detects no GPU. "
                "Set `python` in the machine file to an installation that is compatible with your driver."
            )


def _exit_with_parent(parent_pipe_fd: int, scratch_directory: str) -> None:
    os.read(parent_pipe_fd, 1)
    shutil.rmtree(scratch_directory, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # the client started this process in its own process group
