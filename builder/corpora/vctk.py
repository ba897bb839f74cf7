"""VCTK 0.92 (`p225_001_mic1.flac`) and 0.80 (`p225_001.wav`), complete or partial, at any directory depth."""

import re
from pathlib import Path

from fpdiag.builder.corpora.base import Corpus, Utterance, clean_transcript
from fpdiag.builder.recipes.schema import Recipe
from fpdiag.core.audio.files import list_audio_files
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.filesystem import list_files
from fpdiag.core.schemas.license import Licence
from fpdiag.core.schemas.manifest import CorpusRecord
from fpdiag.core.text import read_text

_STEM = re.compile(r"(?P<id>(?P<speaker>[ps]\d+)_\d+)(_(?P<microphone>mic[12]))?")
_CREDIT = "The CSTR VCTK Corpus, by Christophe Veaux, Junichi Yamagishi and Kirsten MacDonald, University of Edinburgh."
_LICENSES = {
    "0.92": Licence(
        name="CC BY 4.0", terms="attribution", hub_id="cc-by-4.0", url="https://creativecommons.org/licenses/by/4.0/"
    ),
    "0.80": Licence(
        name="ODC-By 1.0", terms="attribution", hub_id="odc-by", url="https://opendatacommons.org/licenses/by/1-0/"
    ),
}


def read_vctk(recipe: Recipe, directory: Path) -> Corpus:
    """Read the speakers of `recipe.splits.speakers`, or all speakers if it is empty."""
    spec, speakers = recipe.corpus, recipe.splits.speakers
    audio = [(path, _STEM.fullmatch(path.stem.lower())) for path in list_audio_files(directory)]
    releases = {"0.92" if match["microphone"] else "0.80" for _, match in audio if match}
    if not releases:
        raise FpdiagError(f"{directory} contains no VCTK audio (p225_001_mic1.flac or p225_001.wav). Check --corpus.")
    release = spec.release or max(releases)
    if release not in releases:
        raise FpdiagError(
            f"The recipe needs VCTK {release}, and {directory} contains {max(releases)}. Download {release}."
        )
    microphone = spec.microphone if release == "0.92" else None
    if spec.microphone == "mic2" and not microphone:
        raise FpdiagError(f"The recipe needs mic2, which only VCTK 0.92 has, and {directory} contains 0.80.")
    recorded_speakers = {match["speaker"] for _, match in audio if match and match["microphone"]}
    usable_speakers = {match["speaker"] for _, match in audio if match and match["microphone"] == microphone}
    unusable_speakers = recorded_speakers - usable_speakers if microphone else set()
    required_speakers = {*speakers, recipe.splits.ood_speaker} if usable_speakers else recorded_speakers
    if affected := sorted(unusable_speakers & required_speakers):
        other = "mic1" if microphone == "mic2" else "mic2"
        raise FpdiagError(
            f"{directory} has only {other} recordings of {format_sample(affected, 10)}, "
            f'and the recipe needs {microphone}. Set corpus.microphone = "{other}", or choose other speakers.'
        )

    corpus = Corpus(
        CorpusRecord(name="VCTK", release=release, microphone=microphone, licence=_LICENSES[release], credit=_CREDIT)
    )
    transcripts = {path.stem.lower(): path for path in list_files(directory, {".txt"})}
    recorded_ids = {match["id"] for _, match in audio if match}
    for path, match in audio:
        if not match:
            corpus.left_out["not a VCTK file name"].append(path.name)
        elif speakers and match["speaker"] not in speakers:
            continue
        elif match["speaker"] in unusable_speakers:
            corpus.left_out[f"a speaker with no {microphone}"].append(path.name)
        elif match["microphone"] != microphone:
            corpus.left_out["another microphone or release"].append(path.name)
        else:
            text = _clean_vctk_text(read_text(transcripts[match["id"]])) if match["id"] in transcripts else ""
            corpus.add_utterance(Utterance(match["id"], text, path, match["speaker"]))
    for stem in transcripts.keys() - recorded_ids:
        if (match := _STEM.fullmatch(stem)) and (not speakers or match["speaker"] in speakers):
            corpus.left_out["a transcript with no audio"].append(stem)
    return corpus


def _clean_vctk_text(transcript: str) -> str:
    """Remove quotes and an unmatched trailing parenthesis, which occur in VCTK and degrade synthesis."""
    text = transcript.replace('"', "").strip()
    return clean_transcript(text if "(" in text else text.removesuffix(")"))
