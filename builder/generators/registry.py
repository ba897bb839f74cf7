"""Generator registry: built-in generators by name, and plug-ins by `file.py:Class` or `module:Class`."""

import pkgutil

from fpdiag.builder.generators.base import Generator
from fpdiag.core.errors import FpdiagError, make_unknown_name_error
from fpdiag.core.plugins.loader import load_plugin

IMPORTED_GENERATOR = "folder"
BUILT_IN_GENERATORS = {
    "hifigan": "pretrained.hifigan:HifiGan",
    "melgan": "pretrained.melgan:MelGan",
    "gpt-sovits": "pretrained.gpt_sovits:GptSovits",
    "freevc": "pretrained.freevc:FreeVc",
    "knn-vc": "pretrained.knn_vc:KnnVc",
    "cosyvoice2": "pretrained.cosyvoice2:CosyVoice2",
    "xtts-v2": "pretrained.xtts_v2:XttsV2",
    "qwen3-tts": "pretrained.qwen3_tts:Qwen3Tts",
    "higgs-v3": "pretrained.higgs_v3:HiggsV3",
    "f5-tts": "pretrained.f5_tts:F5Tts",
    "hifigan-lj": "pretrained.hifigan:HifiGanLj",
    "melgan-lj": "pretrained.melgan:MelGanLj",
    "griffin-lim": "cpu.griffin_lim:GriffinLim",
    "phase-vocoder": "cpu.phase_vocoder:PhaseVocoder",
    "psola": "cpu.psola:Psola",
    "lpc": "cpu.lpc:Lpc",
    "codec2": "cpu.codec2:Codec2",
    "piper": "cpu.piper:Piper",
    "hibari": "cpu.hibari:Hibari",
    "pico": "cpu.pico:Pico",
    "espeak": "cpu.espeak:Espeak",
}
_IMPLEMENTATIONS = BUILT_IN_GENERATORS | {IMPORTED_GENERATOR: "imported:ImportedAudioGenerator"}


def get_plugin_provenance(implementation: str) -> dict[str, str]:
    """Return the hashes and versions of a plug-in's sources; empty for a built-in generator."""
    return {} if implementation in _IMPLEMENTATIONS else load_plugin(implementation, "generator").sources.provenance


def resolve_generator_class(implementation: str) -> type[Generator]:
    """Import the class that `implementation` names. Raises `FpdiagError` if it is not a valid generator."""
    if implementation in _IMPLEMENTATIONS:
        return pkgutil.resolve_name(f"{__package__}.{_IMPLEMENTATIONS[implementation]}")
    if ":" not in implementation:
        raise make_unknown_name_error("generator", implementation, _IMPLEMENTATIONS)
    plugin_class = load_plugin(implementation, "generator").value
    if not (isinstance(plugin_class, type) and issubclass(plugin_class, Generator)):
        raise FpdiagError(f"{implementation} is not a subclass of fpdiag.builder.Generator.")
    if missing_attributes := [name for name in ("kind", "keeps_speaker", "licence") if not hasattr(plugin_class, name)]:
        raise FpdiagError(
            f"The generator {implementation} must set the class attributes {', '.join(missing_attributes)}."
        )
    return plugin_class
