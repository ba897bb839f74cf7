import os
import sys

import pytest

from fpdiag.core.filesystem import prefetch_file


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux prefetches")
def test_prefetch_requests_only_regular_files(tmp_path, monkeypatch):
    requests = []
    monkeypatch.setattr(os, "posix_fadvise", lambda descriptor, *_: requests.append(os.fstat(descriptor).st_size))
    (tmp_path / "clip.wav").write_bytes(b"RIFF")
    os.mkfifo(tmp_path / "pipe")  # opening it would block
    for name in ("clip.wav", "pipe", "missing", "."):
        prefetch_file(tmp_path / name)
    assert requests == [4]
