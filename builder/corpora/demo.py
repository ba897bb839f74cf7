"""The demo corpus: fpdiag's sentences synthesized with Piper voices. It is labeled as synthetic."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import soundfile

from fpdiag.builder.corpora.base import Corpus, Utterance
from fpdiag.builder.generators.base import Request
from fpdiag.builder.generators.cpu.piper import PUBLIC_DOMAIN_VOICES, Piper
from fpdiag.builder.machine import GeneratorSetup
from fpdiag.builder.recipes.schema import Recipe
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import create_atomic_path
from fpdiag.core.hashing import derive_seed, hash_values
from fpdiag.core.progress import show_progress
from fpdiag.core.runtime.device import select_devices
from fpdiag.core.runtime.pool import WorkerPool
from fpdiag.core.schemas.license import Licence
from fpdiag.core.schemas.manifest import CorpusRecord

_RECORD = CorpusRecord(
    name="fpdiag's demo sentences",
    synthetic=True,
    credit=f"Read by the Piper voices {', '.join(PUBLIC_DOMAIN_VOICES)}.",
    licence=Licence(name="Apache-2.0", terms="permissive", hub_id="apache-2.0"),
)


def read_demo(recipe: Recipe, cache_directory: Path) -> Corpus:
    if problems := _create_piper(PUBLIC_DOMAIN_VOICES[0]).missing():
        raise FpdiagError(f"The demo corpus requires Piper. {problems[0]}")
    corpus = Corpus(_RECORD, generate_audio=_synthesize_corpus)
    sentences = Path(__file__).with_name("demo_sentences.txt").read_text("utf-8").splitlines()
    for voice in PUBLIC_DOMAIN_VOICES:
        speaker = f"piper-{voice.split('-')[1]}"
        for number, text in enumerate(sentences, 1):
            path = cache_directory / "corpus" / f"{voice}-{hash_values(text)[:16]}.wav"
            corpus.add_utterance(Utterance(f"{speaker}_{number:03}", text, path, speaker))
    return corpus


def _create_piper(voice: str) -> Piper:
    return Piper("piper", {"voice": voice}, GeneratorSetup())


def _synthesize_corpus(utterances: Sequence[Utterance], workers: int | None) -> None:
    with WorkerPool(select_devices("cpu", workers)) as pool:
        for voice in PUBLIC_DOMAIN_VOICES:
            if pending := [item for item in utterances if item.path.name.startswith(voice) and not item.path.exists()]:
                piper = _create_piper(voice)
                piper.provenance()  # downloads the voice in the main process, which shows progress
                results = pool.map(partial(_synthesize_utterance, piper), pending)
                list(show_progress(results, f"Synthesizing with {voice}", len(pending)))


def _synthesize_utterance(piper: Piper, utterance: Utterance) -> None:
    speech = piper.synthesize(Request(utterance, derive_seed(utterance.id)))
    with create_atomic_path(utterance.path) as partial_file:
        soundfile.write(partial_file, speech.samples, speech.rate, "PCM_24", format="WAV")
