"""The `hidden_states` of speech encoders, as transformers 4.57 defines them."""

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

_STABLE_LAYER_NORM_MODEL_TYPES = frozenset({"hubert", "unispeech", "unispeech-sat", "wav2vec2", "wavlm"})


def tie_last_hidden_states(model: nn.Module) -> None:
    """Make `hidden_states[-1]` the output of the final layer norm, in every speech encoder within `model`.

    transformers 5.27 returns that norm's input, which changes the logits of published heads that read `hidden_states`
    (`use_weighted_layer_sum`, or remote code). A config that sets `tie_last_hidden_states` keeps its value.
    """
    for module in model.modules():
        if (
            isinstance(module, PreTrainedModel)
            and _ends_with_layer_norm(module.config)
            and getattr(module.config, "tie_last_hidden_states", None) is None
        ):
            module.config.tie_last_hidden_states = True


def _ends_with_layer_norm(config: PreTrainedConfig) -> bool:
    # With an adapter, `last_hidden_state` is the adapter's output, which has fewer frames.
    if getattr(config, "add_adapter", False):
        return False
    if config.model_type in _STABLE_LAYER_NORM_MODEL_TYPES:
        return config.do_stable_layer_norm
    return config.model_type == "wav2vec2-conformer"
