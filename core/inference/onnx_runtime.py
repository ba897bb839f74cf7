"""Importing onnxruntime without its telemetry."""

import os
from types import ModuleType


def import_onnxruntime() -> ModuleType:
    """Import onnxruntime. From 1.29, it uploads usage events unless `ORT_DISABLE_TELEMETRY` is set beforehand."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime
