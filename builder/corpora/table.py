"""Reading a corpus from audio files and a table of their speakers and texts."""

import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from fpdiag.builder.corpora.base import Corpus, Utterance, clean_transcript, normalize_speaker
from fpdiag.builder.recipes.schema import CorpusSpec, Recipe
from fpdiag.core.audio.files import list_audio_files
from fpdiag.core.errors import FpdiagError
from fpdiag.core.schemas.license import UNSTATED_LICENSE
from fpdiag.core.schemas.manifest import CorpusRecord
from fpdiag.core.tables.columns import normalize_column_name
from fpdiag.core.tables.files import read_table
from fpdiag.core.text import normalize_name


def create_user_corpus(spec: CorpusSpec, name: str) -> Corpus:
    """Return an empty corpus with the metadata of `spec`. `name` is used if `spec.name` is unset."""
    return Corpus(CorpusRecord(name=spec.name or name, licence=spec.licence or UNSTATED_LICENSE, credit=spec.credit))


def read_table_corpus(recipe: Recipe, directory: Path) -> Corpus:
    spec, table_path = recipe.corpus, directory / recipe.corpus.table
    columns = {"audio": "file", "speaker": "speaker", "text": "text"}
    columns |= {str(role): normalize_column_name(name) for role, name in spec.columns.items()}
    table = read_table(table_path, list(columns.values()))
    index = AudioFileIndex(directory, table_path.parent)
    corpus = create_user_corpus(spec, "A corpus of audio files")
    for row in table.to_dict("records"):
        file_name, speaker = row[columns["audio"]], normalize_speaker(row[columns["speaker"]])
        path = index.find_file(file_name, speaker)
        if path is None:
            corpus.left_out["a transcript with no audio"].append(file_name)
        elif not speaker:
            corpus.left_out["no speaker"].append(file_name)
        else:
            utterance_id = ("id" in columns and row[columns["id"]]) or path.stem
            corpus.add_utterance(Utterance(utterance_id, clean_transcript(row[columns["text"]]), path, speaker))
    listed_paths = {utterance.path for utterance in corpus.utterances}
    for path in index.paths.values():
        if path not in listed_paths:
            corpus.left_out["no usable row in the table"].append(path.name)
    root = os.path.commonpath([path.parent for path in listed_paths] or [directory])
    corpus.normalize_identifiers(lambda utterance: str(utterance.path.relative_to(root).with_suffix("")))
    return corpus


class AudioFileIndex:
    """Maps a table's file names to paths."""

    def __init__(self, directory: Path, table_directory: Path) -> None:
        self.directory, self.table_directory = directory, table_directory
        files = list_audio_files(directory)
        self.paths = {_resolve_parent(path): path for path in files}
        self.paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in files:
            for name in {normalize_name(path.name), normalize_name(path.stem)}:
                self.paths_by_name[name].append(path)

    def find_file(self, file_name: str, speaker: str) -> Path | None:
        """Return the file at `file_name`, else the file whose path ends with it, ignoring case and a missing suffix."""
        for base in (self.table_directory, self.directory):
            if (path := base / file_name.replace("\\", "/")).is_file():
                return self.paths.get(_resolve_parent(path), _resolve_parent(path))
        requested = PureWindowsPath(file_name)
        candidates = self.paths_by_name.get(normalize_name(requested.name), [])
        matches = [path for path in candidates if self._matches_path(requested, path)]
        if len(matches) > 1:
            matches = [path for path in matches if normalize_name(speaker) in self._list_directories(path)] or matches
        if len(matches) > 1:
            raise FpdiagError(
                f"The table's {file_name!r} could be {matches[0]} or {matches[1]}. "
                f"Give its path relative to {self.directory}, with its suffix."
            )
        return matches[0] if matches else None

    def _matches_path(self, requested: PureWindowsPath, path: Path) -> bool:
        requested_directories = [normalize_name(part) for part in requested.parent.parts]
        if requested.anchor:  # an absolute path from before the corpus moved: compare only the suffix inside the corpus
            return _ends_with(requested_directories, self._list_directories(path))
        return _ends_with([normalize_name(part) for part in path.parent.parts], requested_directories)

    def _list_directories(self, path: Path) -> list[str]:
        return [normalize_name(part) for part in path.parent.relative_to(self.directory).parts]


def _ends_with(parts: list[str], suffix: list[str]) -> bool:
    return not suffix or parts[-len(suffix) :] == suffix


def _resolve_parent(path: Path) -> Path:
    """Resolve only the directory: the file may be a symlink to a blob with another name, as in the Hub cache."""
    return path.parent.resolve() / path.name
