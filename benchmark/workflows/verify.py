"""`verify`: dispatch a path to dataset or submission verification."""

from pathlib import Path
from typing import Any, Literal

from fpdiag.benchmark.evaluation.verify_submission import VerificationResult, verify_submission
from fpdiag.benchmark.leaderboards.reproductions import mark_reproduced
from fpdiag.benchmark.workflows.verify_dataset import verify_dataset
from fpdiag.core.errors import FpdiagError
from fpdiag.core.hub import resolve_location
from fpdiag.core.schemas.manifest import MANIFEST_FILE
from fpdiag.core.schemas.submission import RESULT_FILE


class VerificationReport(VerificationResult):
    kind: Literal["dataset", "submission"]
    marked_in: Path | None = None  # the results directory, if the submission was marked as reproduced


def verify_path(
    path: str, dataset: str | None, *, rerun: bool, model: str | None, mark: Path | None, **options: Any
) -> VerificationReport:
    """Verify the dataset or submission at `path`. `model` and `mark` (a results directory) each imply `rerun`.

    `options` are passed to `verify_submission`.
    """
    location = resolve_location(path, "dataset or submission")
    if location.on_hub or Path(path, MANIFEST_FILE).exists():
        if dataset or rerun or model or mark:
            raise FpdiagError(f"--dataset, --rerun, --model and --mark apply to a submission, not to {location}.")
        return VerificationReport(kind="dataset", problems=verify_dataset(path), notes=[], dataset=location)
    if not Path(path, RESULT_FILE).exists():
        raise FpdiagError(f"{path} has no {MANIFEST_FILE} or {RESULT_FILE}. Pass a built dataset or a submission.")
    if mark:
        result = mark_reproduced(mark, path, dataset, model=model, **options)
    else:
        result = verify_submission(path, dataset, rerun=rerun or model is not None, model=model, **options)
    return VerificationReport(**dict(result), kind="submission", marked_in=mark if result.ok else None)
