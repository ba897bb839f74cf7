"""The architectures. Importing this package registers them with transformers' Auto classes.

A saved model carries these files as remote code, so they import nothing from fpdiag, and each other only relatively.
"""

from transformers import AutoConfig, AutoFeatureExtractor, AutoModelForAudioClassification
from transformers.pipelines import PIPELINE_REGISTRY

from .base import AttributorModel
from .feature_extraction import ConditioningFeatureExtractor
from .rawnet2 import RawNet2Model
from .residual import ResidualModel
from .robust import RobustModel
from .shortcut import ShortcutModel
from .ssl_aasist import SslAasistModel
from .w2vbert_mlp import W2vBertMlpModel

MODELS: dict[str, type[AttributorModel]] = {
    model.config_class.model_type: model
    for model in (RawNet2Model, ResidualModel, RobustModel, ShortcutModel, SslAasistModel, W2vBertMlpModel)
}

for model_type, model in MODELS.items():
    AutoConfig.register(model_type, model.config_class)
    AutoModelForAudioClassification.register(model.config_class, model)
    AutoFeatureExtractor.register(model.config_class, ConditioningFeatureExtractor)
    model.config_class.register_for_auto_class()
    model.register_for_auto_class("AutoModelForAudioClassification")
ConditioningFeatureExtractor.register_for_auto_class()

# `pipeline` selects its class by task alone, unless it may run remote code. The subclass leaves other models alone.
PIPELINE_REGISTRY.supported_tasks["audio-classification"]["impl"] = f"{__name__}.pipeline.AttributionPipeline"
