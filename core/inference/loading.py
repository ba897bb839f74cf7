"""Loading transformers models, configs and preprocessors from `ModelFiles`."""

from typing import Any

from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.inference.model_files import CONVERTED_MODEL_TYPE, ModelFiles, silence_transformers


def load_model(auto_class: Any, files: ModelFiles, **kwargs: Any) -> Any:
    """Load the model in float32 and eval mode. Missing weights raise an error; they are never randomly initialized."""
    import torch

    from fpdiag.core.inference.hidden_states import tie_last_hidden_states
    from fpdiag.core.inference.onednn import limit_kernel_caches

    limit_kernel_caches()
    options = {"dtype": torch.float32, "use_safetensors": files.weights[0].suffix == ".safetensors", **kwargs}
    model, loading_info = load_pretrained(auto_class, files, output_loading_info=True, **options)
    # `masked_spec_embed` is used only in training, and published checkpoints often omit it.
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise FpdiagError(
            f"The weights in {files.location} lack {format_sample(missing_keys, 3)}, "
            f"which {type(model).__name__} needs. Pass a model that was trained for this task."
        )
    if files.config.get("model_type") != CONVERTED_MODEL_TYPE:  # which must compute what its original module does
        tie_last_hidden_states(model)
    return model.eval()


def load_pretrained(auto_class: Any, files: ModelFiles, **kwargs: Any) -> Any:
    """Load a model, config, feature extractor, tokenizer or processor with `auto_class.from_pretrained`."""
    from safetensors import SafetensorError
    from transformers import CONFIG_MAPPING

    is_custom = files.config.get("auto_map") and str(files.config.get("model_type")) not in CONFIG_MAPPING
    if is_custom and not files.trust_remote_code:
        raise FpdiagError(
            f"The model in {files.location} requires custom code, which runs only if you trust remote code."
        )
    try:
        with silence_transformers():
            return auto_class.from_pretrained(files.directory, trust_remote_code=files.trust_remote_code, **kwargs)
    except (ImportError, OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise FpdiagError(f"The model in {files.location} could not be loaded. {cause}") from None
