"""Synthesize UTF-8 stdin to 16-bit PCM stdout with eSpeak NG. The arguments are the voice, seed and expected rate."""

import ctypes
import sys

import espeakng_loader

# From speak_lib.h.
AUDIO_OUTPUT_SYNCHRONOUS, POS_CHARACTER, CHARS_UTF8 = 2, 1, 1


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
def write_samples(samples: int | None, sample_count: int, _events: int) -> int:
    if samples:
        sys.stdout.buffer.write(ctypes.string_at(samples, 2 * sample_count))
    return 0


if __name__ == "__main__":
    voice, seed, expected_rate = sys.argv[1:]
    espeak = ctypes.CDLL(espeakng_loader.get_library_path())
    rate = espeak.espeak_Initialize(AUDIO_OUTPUT_SYNCHRONOUS, 0, espeakng_loader.get_data_path().encode(), 0)
    if rate != int(expected_rate) or espeak.espeak_SetVoiceByName(voice.encode()):
        sys.exit(f"eSpeak NG has no voice {voice} at {expected_rate} Hz")
    # `espeak_Initialize` seeds the noise generator from the clock.
    espeak.espeak_ng_SetRandSeed(ctypes.c_long(int(seed)))
    espeak.espeak_SetSynthCallback(write_samples)
    text = sys.stdin.buffer.read()
    sys.exit(espeak.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, POS_CHARACTER, 0, CHARS_UTF8, None, None))
