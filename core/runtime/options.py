"""The options that control where a model runs and which of its files may be loaded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RuntimeOptions:
    """Execution options, passed as one value inside fpdiag.

    Attributes:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        workers: Number of worker processes. None uses one per GPU, or one per CPU core.
        allow_pickle: Whether pickled weights, which can execute code, may be loaded.
        trust_remote_code: Whether a model's custom code may be executed.
    """

    device: str = "auto"
    workers: int | None = None
    allow_pickle: bool = False
    trust_remote_code: bool = False
