"""The English, neutral recordings of the Emotional Speech Dataset, in either of its layouts."""

import re
from pathlib import Path

from fpdiag.builder.corpora.base import Corpus, Utterance, clean_transcript
from fpdiag.builder.recipes.schema import Recipe
from fpdiag.core.audio.files import list_audio_files
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import list_files
from fpdiag.core.schemas.license import Licence
from fpdiag.core.schemas.manifest import CorpusRecord
from fpdiag.core.text import read_text

ENGLISH_SPEAKERS = {f"{number:04}" for number in range(11, 21)}
NEUTRAL_NUMBERS = range(1, 351)
_STEM = re.compile(r"(?P<speaker>\d{4})_(?P<number>\d{6})")
# Some lines have spaces instead of tabs, so the text is everything between the id and the emotion.
_LINE = re.compile(r"^[ \t]*(\d{4}_\d{6})(.*?)neutral[ \t]*$", re.IGNORECASE | re.MULTILINE)
_ENCODINGS = ("utf_8", "utf_16", "utf_16_le", "gb2312", "latin_1")
_RECORD = CorpusRecord(
    name="ESD",
    credit="The Emotional Speech Dataset, github.com/HLTSingapore/Emotional-Speech-Data.",
    licence=Licence(name="ESD research licence", terms="private", note="Its audio and text may not be passed on."),
)


def read_esd(recipe: Recipe, directory: Path) -> Corpus:
    texts: dict[str, str] = {}
    for path in list_files(directory, {".txt"}):
        if path.stem in ENGLISH_SPEAKERS:
            texts.update(_LINE.findall(read_text(path, _ENCODINGS)))
    corpus = Corpus(_RECORD)
    for path in list_audio_files(directory):
        if not (match := _STEM.fullmatch(path.stem)):
            corpus.left_out["not an ESD file name"].append(path.name)
        elif match["speaker"] not in ENGLISH_SPEAKERS:
            corpus.left_out["not English"].append(path.name)
        elif int(match["number"]) not in NEUTRAL_NUMBERS:
            corpus.left_out["not neutral"].append(path.name)
        else:
            text = clean_transcript(texts.get(path.stem, ""))
            corpus.add_utterance(Utterance(path.stem, text, path, match["speaker"]))
    if not corpus.utterances:
        raise FpdiagError(f"{directory} contains no English ESD audio with transcripts (0011_000001.wav, 0011.txt).")
    for stem in texts.keys() - {utterance.id for utterance in corpus.utterances}:
        corpus.left_out["a transcript with no audio"].append(stem)
    return corpus
