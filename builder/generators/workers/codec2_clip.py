"""Encode and decode one clip with Codec 2. The argument is the bit rate; stdin and stdout are 16-bit PCM."""

import sys

import numpy as np
import pycodec2

if __name__ == "__main__":
    codec = pycodec2.Codec2(int(sys.argv[1]))
    samples = np.frombuffer(sys.stdin.buffer.read(), "<i2")
    frame_length = codec.samples_per_frame()
    for frame in np.pad(samples, (0, -len(samples) % frame_length)).reshape(-1, frame_length):
        sys.stdout.buffer.write(codec.decode(codec.encode(frame)).tobytes())
