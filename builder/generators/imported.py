"""Imported audio: `<utterance>.wav` for the default clip and `<utterance>__<variant>.wav` for each variant."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from hashlib import file_digest
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue
from xxhash import xxh3_128

from fpdiag.builder.generators.base import Generator, Rejected, Request, Speech
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.core.audio.files import list_audio_files, read_audio
from fpdiag.core.errors import AudioError, format_sample
from fpdiag.core.schemas.base import Record
from fpdiag.core.schemas.license import UNSTATED_LICENSE
from fpdiag.core.text import normalize_name

_MAX_SECONDS = 300


class ImportedAudioGenerator(Generator):
    kind = "audio made elsewhere"
    evidence = "imported audio; its origin is the recipe's word"
    keeps_speaker = False
    licence = UNSTATED_LICENSE
    takes_seed = False

    class Settings(Record):
        origin: str = Field(min_length=1)  # who generated the audio, and with which system
        stand_in: bool  # false only if the generator that it is named after produced the audio
        keeps_speaker: bool = False
        emotion_control: Literal["prompt", "prosody"] | None = None

    def __init__(self, name: str, settings: dict[str, Any], setup: GeneratorSetup, device: str = "cpu") -> None:
        super().__init__(name, settings, setup, device)
        self.stand_in, self.keeps_speaker = self.settings.stand_in, self.settings.keeps_speaker
        self.emotion_control = self.settings.emotion_control

    @cached_property
    def paths_by_stem(self) -> dict[str, list[Path]]:
        paths_by_stem = defaultdict(list)
        for path in list_audio_files(self.setup.folder) if self.setup.folder else []:
            paths_by_stem[normalize_name(path.stem)].append(path)
        return dict(paths_by_stem)

    def missing(self) -> list[str]:
        if self.setup.folder is None:
            return [f"Set `folder` under [generators.{self.name}] in the machine file."]
        return [] if self.setup.folder.is_dir() else [f"`folder` is {self.setup.folder}, which is not a directory."]

    def missing_for(self, requests: Sequence[Request]) -> list[str]:
        stems = list(dict.fromkeys(map(_get_file_stem, requests)))
        problems = []
        if missing := [stem for stem in stems if stem not in self.paths_by_stem]:
            problems.append(f"{self.setup.folder} has no audio file for {format_sample(missing)}. Add them.")
        if duplicates := [stem for stem in stems if len(self.paths_by_stem.get(stem, [])) > 1]:
            problems.append(f"{self.setup.folder} has several files for {format_sample(duplicates)}. Keep one of each.")
        return problems

    def clip_inputs(self, request: Request) -> JsonValue:
        try:
            with self.paths_by_stem[_get_file_stem(request)][0].open("rb") as file:
                return file_digest(file, xxh3_128).hexdigest()  # only a cache key; several times faster than SHA-256
        except OSError:
            return None  # `synthesize` rejects the clip, and the cache key changes once the file is readable

    def synthesize(self, request: Request) -> Speech:
        try:
            return Speech(*read_audio(self.paths_by_stem[_get_file_stem(request)][0], _MAX_SECONDS))
        except AudioError as error:
            raise Rejected(error.reason) from None


def _get_file_stem(request: Request) -> str:
    return normalize_name("__".join(filter(None, (request.source.id, request.variant))))
