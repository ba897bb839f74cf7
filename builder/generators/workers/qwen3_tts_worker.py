"""Qwen3-TTS, cloning from the reference's audio and transcript."""

from typing import Any

from upstream_support import get_sampling_options, read_wav
from worker_loop import Message, Rejected, Synthesizer, serve_requests

TOKENS_PER_SECOND = 12.5


def load_synthesizer(job: Message) -> Synthesizer:
    import torch
    from qwen_tts import Qwen3TTSModel
    from transformers import set_seed

    dtype = getattr(torch, job["settings"]["dtype"])
    model = Qwen3TTSModel.from_pretrained(job["paths"]["weights"], device_map=job["device"], dtype=dtype)
    # A second, smaller model samples the remaining codebooks. Its unset options would come from the checkpoint.
    options = get_sampling_options(job) | {"do_sample": True, "subtalker_dosample": True}
    options |= {f"subtalker_{key}": options[key] for key in ("temperature", "top_k", "top_p")}

    def synthesize_clip(request: Message) -> tuple[Any, int]:
        reference = request["references"][0]
        audio, rate = read_wav(reference["path"])
        max_tokens = round(request["max_duration"] * TOKENS_PER_SECOND)
        set_seed(request["seed"])
        inputs = (request["text"], "English", (audio[0].numpy(), rate), reference["text"])
        (samples,), rate = model.generate_voice_clone(*inputs, max_new_tokens=max_tokens, **options)
        if round(len(samples) / rate * TOKENS_PER_SECOND) >= max_tokens - 1:  # the last token is never decoded
            raise Rejected("token cap")
        return samples, rate

    return synthesize_clip


if __name__ == "__main__":
    serve_requests(load_synthesizer)
