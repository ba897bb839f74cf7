"""A worker that simulates the fault that the request's text names."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

# Like a real worker, import nothing from fpdiag: the client removes PYTHONPATH from the environment.
sys.path.insert(0, str(Path(__file__).parents[3] / "builder" / "generators" / "workers"))
from worker_loop import Rejected, serve_requests

os.write(1, b"noise before the protocol starts")


def inject_fault(fault):
    if fault == "crash":
        os.write(1, b"final log line")
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "hang":
        time.sleep(600)
    if fault == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if fault == "raise":
        raise OSError("cannot open /home/someone/private")
    if fault == "ask":
        input("Do you accept? ")
    if fault == "cap":
        raise Rejected("token cap")
    if fault == "noise":
        for stream in (1, 2):
            os.write(stream, b'{"rate": 1}\n\xff\x00' * 100_000)


def load_synthesizer(job):
    inject_fault(job["settings"]["on_load"])

    def synthesize_clip(request):
        state = {"pids": [os.getpid()], "job": job, "request": request, "variables": dict(os.environ)}
        if request["text"] == "spawn":
            state["pids"].append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
        Path(job["settings"]["report_path"]).write_text(json.dumps(state))
        inject_fault("hang" if request["text"] == "spawn" else request["text"])
        return np.random.default_rng(request["seed"]).normal(size=200_000), 24_000

    return synthesize_clip


serve_requests(load_synthesizer)
