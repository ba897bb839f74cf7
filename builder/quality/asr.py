"""Word error rates from a Hugging Face speech recognizer: a CTC model or Whisper, decoded greedily."""

import json
from collections.abc import Callable, Sequence
from functools import cache

from fpdiag.builder.quality.wer import compute_wer, tokenize_text
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform
from fpdiag.core.errors import FpdiagError
from fpdiag.core.inference.loading import load_pretrained
from fpdiag.core.inference.model_files import ModelFiles, fetch_model, silence_transformers
from fpdiag.core.runtime.batching import create_reproducible_batcher
from fpdiag.core.schemas.manifest import GateRecord

MIN_SECONDS = 0.1
MAX_CTC_SECONDS = 120  # memory use grows with the clip's duration
MAX_WHISPER_SECONDS = 30  # Whisper's input window


def fetch_recognizer(name: str, language: str = "en") -> ModelFiles:
    """Call `fetch_model`, and reject a model that is neither CTC nor Whisper, or that does not support `language`."""
    if language != "en" and name.partition("@")[0] == GateRecord().recogniser:
        raise FpdiagError(
            f"The recognizer {name} transcribes only English, but the language is {language!r}. Set `recogniser` "
            "to a model for that language, such as openai/whisper-small."
        )
    files = fetch_model(name)
    if not _is_ctc(files):
        _get_whisper_options(files, language)
    return files


def compute_clip_wer(
    waveform: Waveform, text: str | None, name: str, device: str = "cpu", language: str = "en"
) -> float | None:
    """Return the WER against `text`; None if `text` has no words, or the clip's duration is unsupported."""
    return compute_batch_wers([waveform], text, name, device, language)[0]


def compute_batch_wers(
    waveforms: Sequence[Waveform], text: str | None, name: str, device: str = "cpu", language: str = "en"
) -> list[float | None]:
    """Return `compute_clip_wer` of each of one or more equal-length clips of the same `text`."""
    if not text or not tokenize_text(text, language) or len(waveforms[0]) < MIN_SECONDS * SAMPLE_RATE:
        return [None] * len(waveforms)
    hypotheses = load_transcriber(name, device, language)(waveforms)
    return [None if hypothesis is None else compute_wer(text, hypothesis, language) for hypothesis in hypotheses]


@cache
def load_transcriber(name: str, device: str, language: str) -> Callable[[Sequence[Waveform]], Sequence[str | None]]:
    """Return a function from equal-length clips to their transcripts, which are None if the clips are too long."""
    from transformers import AutoModelForCTC, AutoModelForSpeechSeq2Seq, AutoTokenizer

    from fpdiag.builder.quality.audio_model import AudioModel

    files = fetch_recognizer(name, language)
    is_ctc = _is_ctc(files)
    options = {} if is_ctc else _get_whisper_options(files, language)
    model = AudioModel(AutoModelForCTC if is_ctc else AutoModelForSpeechSeq2Seq, files, device)
    tokenizer = load_pretrained(AutoTokenizer, files)
    batcher = create_reproducible_batcher(device)

    def transcribe_batch(waveforms: Sequence[Waveform]) -> list[str]:
        with silence_transformers():  # Whisper's generation config triggers four deprecation warnings
            rows = model.predict_classes(waveforms) if is_ctc else model.generate_tokens(waveforms, **options)
            # The CTC blank is a special token, but it separates double letters, so keep it until repeats are merged.
            return [tokenizer.decode(tokens, skip_special_tokens=not is_ctc) for tokens in rows]

    def transcribe(waveforms: Sequence[Waveform]) -> Sequence[str | None]:
        if len(waveforms[0]) > (MAX_CTC_SECONDS if is_ctc else MAX_WHISPER_SECONDS) * SAMPLE_RATE:
            return [None] * len(waveforms)
        input_length = len(waveforms[0]) if is_ctc else MAX_WHISPER_SECONDS * SAMPLE_RATE
        return batcher.map(transcribe_batch, waveforms, input_length)

    return transcribe


def _get_whisper_options(files: ModelFiles, language: str) -> dict[str, str]:
    """Return the arguments of `generate` that disable language detection, which fails on degraded speech."""
    path = files.directory / "generation_config.json"
    try:
        config = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise FpdiagError(f"The generation_config.json in {files.location} is not JSON: {error}") from None
    if config.get("is_multilingual") is False:
        languages, options = ["en"], {}
    elif "lang_to_id" in config:
        languages = sorted(token.strip("<|>") for token in config["lang_to_id"])
        options = {"language": language, "task": "transcribe"}
    else:  # without `lang_to_id`, `generate` neither detects a language nor accepts one
        return {}
    if language not in languages:
        raise FpdiagError(
            f"The recognizer {files.location} does not support the language {language!r}. "
            f"It supports: {', '.join(languages)}."
        )
    return options


def _is_ctc(files: ModelFiles) -> bool:
    try:
        architecture = files.config["architectures"][0]
    except LookupError, TypeError:
        raise FpdiagError(f"The config.json in {files.location} does not specify `architectures`.") from None
    if not architecture.endswith(("ForCTC", "WhisperForConditionalGeneration")):
        raise FpdiagError(
            f"The model in {files.location} is a {architecture}. The recognizer must be a CTC model, such as "
            "facebook/wav2vec2-base-960h, or Whisper."
        )
    return architecture.endswith("ForCTC")
