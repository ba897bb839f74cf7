"""Encoded audio and file errors for tests of the decoder."""

import errno
import io
from pathlib import Path

import av
import numpy as np
import soundfile


def encode_with_libsndfile(samples, rate=16000, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, **{"format": "WAV", **options})
    return buffer.getvalue()


def encode_with_ffmpeg(path, samples, rate, container_format, codec, *, seekable=True, options=None):
    """With `seekable=False` the muxer cannot update its header, as when it writes to a pipe."""
    options = {**(options or {}), **({} if seekable else {"seekable": "0"})}
    with av.open(str(path), "w", container_format, container_options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def deny_reading(monkeypatch, file_name):
    """Simulate mode 000 for `file_name`; a real `chmod` has no effect on root."""
    open_path = Path.open

    def open_unless_denied(path, *args, **kwargs):
        if path.name == file_name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return open_path(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", open_unless_denied)
