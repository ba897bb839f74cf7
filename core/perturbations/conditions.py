"""The conditions of a build, and their descriptions in a manifest. Describing one never imports a plug-in."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fpdiag.core.errors import FpdiagError
from fpdiag.core.perturbations.operators import Perturbation
from fpdiag.core.perturbations.plugins import is_plugin
from fpdiag.core.perturbations.registry import load_perturbation, parse_condition, split_condition
from fpdiag.core.plugins.loader import get_plugin_file, get_public_implementation_name, load_plugin
from fpdiag.core.schemas.base import validate_name
from fpdiag.core.schemas.manifest import ConditionRecord, GateRecord, Manifest, PluginRecord


@dataclass(frozen=True)
class Condition:
    """A picklable reference to a perturbation. A class from a plug-in file cannot be sent to a worker."""

    name: str
    reference: str  # for `parse_condition`
    channel: bool
    record: ConditionRecord

    def load_perturbation(self) -> Perturbation:
        """Return the perturbation. Raises `FpdiagError` if its plug-in was edited after `load_conditions`."""
        perturbation = parse_condition(self.reference)
        if _create_plugin_record(self.reference) != self.record.plugin:
            raise FpdiagError(f"The operator of {self.reference} was edited while it was in use. Run again.")
        return perturbation


def resolve_plugin_path(reference: str, directory: Path) -> str:
    """Return the condition `reference` with its plug-in file, if it has one, as an absolute path from `directory`."""
    file = get_plugin_file(reference.strip())
    return f"{(directory / file).absolute()}:{reference.rpartition(':')[2]}" if file else reference


def load_conditions(references: Iterable[str]) -> dict[str, Condition]:
    """Return the distinct conditions by name, importing their plug-ins. Raises `FpdiagError` if one is invalid."""
    conditions: dict[str, Condition] = {}
    for reference in references:
        reference = resolve_plugin_path(reference, Path())
        perturbation = parse_condition(reference)
        try:
            name = validate_name(perturbation.name)
            operator, description = perturbation.model_dump(mode="json"), perturbation.description
            record = ConditionRecord(
                operator=operator, description=description, plugin=_create_plugin_record(reference)
            )
        except Exception as error:  # plug-in code can raise any exception
            raise FpdiagError(f"The condition {reference!r} has an invalid name or description: {error}") from error
        previous = conditions.setdefault(name, Condition(name, reference, perturbation.channel, record))
        if previous.record != record:
            raise FpdiagError(f"{previous.reference} and {reference} are both named {name}. Change one `operator`.")
    return conditions


def _create_plugin_record(reference: str) -> PluginRecord | None:
    if not is_plugin(reference):
        return None
    implementation = split_condition(reference)[0]
    provenance = load_plugin(implementation, "operator").sources.provenance
    return PluginRecord(implementation=get_public_implementation_name(implementation), provenance=provenance)


def describe_condition(record: ConditionRecord) -> str:
    """Return the stored description or, for a format 1 manifest, that of the built-in operator."""
    description = record.description
    if description is None and record.plugin is None:
        with suppress(FpdiagError):  # an operator that was added to another copy of fpdiag
            description = load_perturbation(record.operator).description
    return (description or "not described") + (f" (plug-in {record.plugin.implementation})" if record.plugin else "")


def describe_conditions(manifest: Manifest) -> dict[str, str]:
    """Return the description of each of the dataset's conditions, by name."""
    return {name: describe_condition(record) for name, record in manifest.conditions.items()}


def describe_gate(gate: GateRecord) -> str:
    return (
        "The gate compares a perturbed clip with its clean source. The clip passes if its STOI, a measure of "
        f"intelligibility from 0 to 1, is above {gate.min_stoi:g}, and its DNSMOS, a predicted quality rating from 1 "
        f"to 5, changes by less than {gate.max_delta_dnsmos:g}. That is a measurement, not a listening test."
    )
