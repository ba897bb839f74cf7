"""The specification from which an untrained model is built."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fpdiag.attribution.architectures import ARCHITECTURES, BackboneOptions, GradientOptions, Options
from fpdiag.core.errors import FpdiagError
from fpdiag.core.inference.loading import load_model, load_pretrained
from fpdiag.core.inference.model_files import ModelFiles, fetch_model
from fpdiag.core.schemas.training import BackboneRecord

if TYPE_CHECKING:
    from fpdiag.attribution.models import AttributorModel


@dataclass(frozen=True)
class ModelSpec:
    """Picklable and hashable, so that each worker can build and cache its own model."""

    architecture: str  # named after the actual backbone type
    model_type: str
    fit_function: str
    labels: tuple[str, ...]
    backbone_files: ModelFiles | None = None
    backbone: BackboneRecord | None = None

    @property
    def trains_on_waveforms(self) -> bool:
        """Whether the whole model is trained, so that features cannot be precomputed."""
        if self.backbone:
            return self.backbone.fine_tuned
        return issubclass(ARCHITECTURES[self.architecture].options, GradientOptions)

    def build(self) -> AttributorModel:
        from transformers import AutoFeatureExtractor, AutoModel

        from fpdiag.attribution.models import MODELS

        model_class = MODELS[self.model_type]
        settings: dict[str, Any] = {"id2label": dict(enumerate(self.labels))}
        settings["label2id"] = {label: index for index, label in enumerate(self.labels)}
        if self.backbone is None or self.backbone_files is None:
            return model_class(model_class.config_class(**settings)).eval()

        # LayerDrop and masking would remove the artifacts that the head classifies.
        overrides = {"num_hidden_layers": self.backbone.layer, "layerdrop": 0.0, "mask_time_prob": 0.0}
        backbone = load_model(AutoModel, self.backbone_files, mask_feature_prob=0.0, **overrides)
        settings["backbone_settings"] = backbone.config.to_dict()
        del settings["backbone_settings"]["_name_or_path"]  # a local path
        if hasattr(model_class.config_class, "standardise_input"):
            settings["standardise_input"] = load_pretrained(AutoFeatureExtractor, self.backbone_files).do_normalize
        return model_class(model_class.config_class(**settings), backbone).eval()


def resolve_model_spec(arch: str, options: Options, labels: list[str]) -> ModelSpec:
    """Return the specification of `arch`, after fetching and validating its backbone, if it has one."""
    architecture = ARCHITECTURES[arch]
    if not isinstance(options, BackboneOptions):
        return ModelSpec(arch, architecture.model_type, architecture.fit_function, tuple(labels))
    files = fetch_model(options.backbone, allow_pickle=options.allow_pickle)
    backbone_type, layer_count = files.config.get("model_type"), files.config.get("num_hidden_layers")
    if not backbone_type or not layer_count:
        raise FpdiagError(f"The config.json in {files.location} lacks a backbone's model_type or num_hidden_layers.")
    if backbone_type not in architecture.backbone_types:
        expected_types = " or ".join(architecture.backbone_types)
        raise FpdiagError(f"{arch} takes a backbone of type {expected_types}; {files.location} is {backbone_type}.")
    if (options.layer or layer_count) > layer_count:
        raise FpdiagError(f"There is no layer {options.layer} in {files.location}. Choose from 1 to {layer_count}.")
    location = files.location
    backbone = BackboneRecord(
        name=location.name if location.on_hub else Path(location.name).name,
        on_hub=location.on_hub,
        revision=location.revision,
        layer=options.layer or layer_count,
        fine_tuned=options.fine_tune,
    )
    name = f"{backbone_type}-aasist" if arch.endswith("-aasist") else arch
    return ModelSpec(name, architecture.model_type, architecture.fit_function, tuple(labels), files, backbone)
