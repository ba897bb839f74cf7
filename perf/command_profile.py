"""The time and peak memory of one command."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

FPDIAG = ["-m", "fpdiag.cli"]
# A sample reads the page tables of every process, which takes CPU time from the command.
_MIN_SAMPLING_SECONDS, _MAX_SAMPLING_SECONDS = 0.25, 2


def profile_command(*arguments: object, environment: Mapping[str, str] | None = None) -> tuple[float, float]:
    """Run Python with `arguments`. Return the seconds, and the peak proportional set size in GB, workers included."""
    os.sync()  # so that the command does not wait for earlier writes
    start, peak, interval = time.perf_counter(), 0, _MIN_SAMPLING_SECONDS
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, *map(str, arguments)]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, env=environment)
        process, has_exited = psutil.Process(child.pid), threading.Event()
        threading.Thread(target=lambda: (child.wait(), has_exited.set())).start()
        while not has_exited.wait(interval):
            interval = min(interval * 1.25, _MAX_SAMPLING_SECONDS)
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in processes))
        if child.returncode:
            log.seek(0)
            raise SystemExit(log.read().decode())
    return time.perf_counter() - start, peak / 1e9
