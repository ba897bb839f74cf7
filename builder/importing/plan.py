"""The plan of an import: its clips by config and split. No audio is decoded."""

from dataclasses import dataclass
from pathlib import Path

from fpdiag.builder.importing.labels import assign_generators, assign_ids
from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.metadata import infer_from_file_names, unify_spellings
from fpdiag.builder.importing.source import LabeledClip, Source
from fpdiag.builder.importing.sources.registry import read_source
from fpdiag.builder.importing.splits import Configs, SplitMethod, assign_configs, assign_splits, sample_clips
from fpdiag.builder.recipes.import_schema import ImportRecipe
from fpdiag.core.errors import FpdiagError
from fpdiag.core.perturbations.conditions import Condition, load_conditions
from fpdiag.core.schemas.license import Licence, combine_licenses


@dataclass
class ImportPlan:
    recipe: ImportRecipe
    format: str
    source: Source
    labels: dict[str, str]  # by generator name
    split_method: SplitMethod
    has_inferred_utterances: bool
    configs: Configs
    conditions: dict[str, Condition]

    @property
    def license(self) -> Licence:
        stated = self.recipe.source.license
        return combine_licenses(self.source.license, parse_license(stated) if stated else None)

    def list_generators(self, config: str) -> list[str]:
        """Return the generator names of `default` or `unknown`, in label order."""
        return sorted({str(clip.generator) for clips in self.configs.get(config, {}).values() for clip in clips})

    def select_clips_to_perturb(self) -> list[LabeledClip]:
        if not self.recipe.conditions:
            return []
        return sample_clips(self.configs["default"]["test"], self.recipe.condition_sample, self.recipe.seed)


def make_import_plan(recipe: ImportRecipe, cache_directory: Path) -> ImportPlan:
    """Read the source of `recipe`, and assign each clip an id, a generator, a split and a config."""
    conditions = load_conditions(recipe.conditions)
    format_name, source = read_source(recipe.source, cache_directory)
    source.clips.sort(key=lambda clip: clip.name)
    labels = assign_generators(source, recipe.source.real)
    if format_name == "table":  # published scores count the rows that an official protocol repeats, as MLAAD's does
        _remove_repeated_rows(source)
    unify_spellings(source.clips)
    has_inferred_utterances = source.pairs_by_name and infer_from_file_names(source.clips)
    assign_ids(source.clips)
    split_method = assign_splits(source, recipe.test_share, recipe.seed)
    configs = assign_configs(source, labels)
    return ImportPlan(recipe, format_name, source, labels, split_method, has_inferred_utterances, configs, conditions)


def _remove_repeated_rows(source: Source) -> None:
    """Keep one row of each file: the one in `test`, if any."""
    retained: dict[str, LabeledClip] = {}
    for clip in source.clips:
        first = retained.setdefault(clip.path, clip)
        if first.generator != clip.generator:
            raise FpdiagError(f"{clip.name} is listed as both {first.label!r} and {clip.label!r}. Keep one row.")
        if clip.split == "test":
            retained[clip.path] = clip
    if len(retained) < len(source.clips):
        source.remove_clips(lambda clip: None if retained[clip.path] is clip else "listed more than once")
