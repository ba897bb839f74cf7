"""License terms of corpora and generators."""

from collections.abc import Iterable
from typing import Literal, get_args

from fpdiag.core.schemas.base import Record

# Ordered from least to most restrictive. "private" audio may not be redistributed.
Terms = Literal["permissive", "attribution", "non-commercial", "private"]


class Licence(Record):
    """The license that applies to the audio of a corpus or a generator.

    Attributes:
        name: The display name, such as "CC BY 4.0".
        terms: "permissive", "attribution", "non-commercial", or "private" for audio that may not be redistributed.
        hub_id: The value of `license:` in a Hub card.
        url: The address of the license text.
        note: Further conditions, shown in the dataset card.
    """

    name: str
    terms: Terms
    hub_id: str = "other"
    url: str | None = None
    note: str | None = None


UNSTATED_LICENSE = Licence(name="Not stated", terms="private", note="State a licence in the recipe before publishing.")


def select_strictest_license(licenses: Iterable[Licence]) -> Licence:
    """Return the most restrictive of `licenses`; the first in a tie."""
    return max(licenses, key=lambda entry: get_args(Terms).index(entry.terms))


def combine_licenses(*licenses: Licence | None) -> Licence:
    """Return the strictest stated license, with the others' names in its note, or else `UNSTATED_LICENSE`."""
    stated = [entry for entry in licenses if entry and entry != UNSTATED_LICENSE]
    result = select_strictest_license(stated or [UNSTATED_LICENSE])
    if other_names := dict.fromkeys(entry.name for entry in stated if entry.name != result.name):
        note = " ".join(filter(None, (result.note, f"Also stated: {', '.join(other_names)}.")))
        return result.model_copy(update={"note": note})
    return result
