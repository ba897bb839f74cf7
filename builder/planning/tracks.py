"""The splits that each track requires."""

from collections.abc import Mapping, Sequence

from fpdiag.core.perturbations.conditions import Condition
from fpdiag.core.perturbations.registry import AUDIBLE_CONDITION
from fpdiag.core.schemas.manifest import SplitId


def list_tracks(
    conditions: Mapping[str, Condition],
    *,
    has_train: bool,
    open_set_configs: Sequence[str],
    has_ood: bool = False,
    emotion_split: str | None = None,
) -> dict[str, list[SplitId]]:
    """Return the splits, built or not, of each track that a dataset with these parts has."""

    def list_test_splits(*configs: str) -> list[SplitId]:
        return [SplitId(config=config, split="test") for config in configs]

    channels = [name for name, condition in conditions.items() if condition.channel]
    imperceptible = [name for name in conditions if name not in {*channels, AUDIBLE_CONDITION}]
    ood_splits = [SplitId(config="default", split="test_ood")] if has_ood else []
    tracks = {
        "clean": list_test_splits("default") if has_train else [],
        # Without a train split, the whole dataset is out of domain for every model.
        "ood": ood_splits if has_train else list_test_splits("default") + ood_splits,
        "transparent": list_test_splits("default", *imperceptible) if imperceptible else [],
        "channel": list_test_splits(*channels),
        "open_set": list_test_splits("default", *open_set_configs) if open_set_configs else [],
        "emotion": [SplitId(config="emotion", split=emotion_split)] if emotion_split else [],
    }
    return {name: split_ids for name, split_ids in tracks.items() if split_ids}
