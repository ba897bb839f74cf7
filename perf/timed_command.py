"""Run an fpdiag command, and write the seconds that it spent in its Python function to a file.

    python timed_command.py FUNCTION FILE ARGUMENT...

The time runs from the function's first call to its last return, so it includes the imports that the function makes.
With $VCTK_STAND_IN, a JSON list of a URL, a SHA-256 and a size, `download` gets that archive instead of VCTK.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
from types import CodeType

from fpdiag.cli.main import main


def run_timed_command(function_name: str, path: Path) -> None:
    monitoring, events, times = sys.monitoring, sys.monitoring.events, []

    def record_time(code: CodeType, *_: object) -> object:
        if code.co_qualname != function_name or not re.search(
            "fpdiag.(benchmark|builder|attribution)", code.co_filename
        ):
            return monitoring.DISABLE  # for this code location, so the command runs at full speed
        return times.append(time.perf_counter())

    monitoring.use_tool_id(monitoring.PROFILER_ID, __name__)
    for event in (events.PY_START, events.PY_RETURN):
        monitoring.register_callback(monitoring.PROFILER_ID, event, record_time)
    monitoring.set_events(monitoring.PROFILER_ID, events.PY_START | events.PY_RETURN)
    try:
        main()
    finally:
        path.write_text(str(times[-1] - times[0]))


if __name__ == "__main__":
    if archive := os.environ.get("VCTK_STAND_IN"):
        from fpdiag.builder.corpora import download

        url, sha256, size = json.loads(archive)
        download.VCTK_ARCHIVE = download.RemoteFile((url,), sha256, size)
    run_timed_command(sys.argv.pop(1), Path(sys.argv.pop(1)))
