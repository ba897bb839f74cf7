"""F5-TTS, bypassing the wrapper that splits the text across threads and scales the output to the reference's level."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from upstream_support import read_wav
from worker_loop import Message, Synthesizer, serve_requests

REFERENCE_RMS = 0.1  # upstream amplifies a quieter reference to this level


def load_synthesizer(job: Message) -> Synthesizer:
    import torch
    import yaml
    from f5_tts.infer.utils_infer import infer_batch_process, load_model
    from f5_tts.model import DiT
    from transformers import set_seed

    settings, device = job["settings"], job["device"]
    config = yaml.safe_load(files("f5_tts").joinpath(f"configs/{settings['variant']}.yaml").read_text())
    checkpoint = Path(job["paths"]["weights"], settings["variant"], "model_1250000.safetensors")
    # Load on the CPU, where upstream does not change the dtype.
    model = load_model(DiT, config["model"]["arch"] | settings["architecture"], str(checkpoint), device="cpu")
    model.to(device, getattr(torch, settings["dtype"]))
    vocoder = load_vocos(Path(job["paths"]["vocoder"])).to(device)

    def synthesize_clip(request: Message) -> tuple[Any, int]:
        reference = request["references"][0]
        audio, rate = read_wav(reference["path"])
        audio = audio * max(REFERENCE_RMS / float(audio.square().mean().sqrt()), 1)
        transcript = reference["text"].removesuffix(".") + ". "  # the same terminator as upstream's wrapper
        options = {key: settings[key] for key in ("nfe_step", "cfg_strength", "sway_sampling_coef")}
        set_seed(request["seed"])
        outputs = infer_batch_process(
            (audio, rate), transcript, [request["text"]], model, vocoder, target_rms=0, device=device, **options
        )
        samples, rate, _ = next(outputs)
        return samples, rate

    return synthesize_clip


def load_vocos(directory: Path) -> Any:
    """Load Vocos without `Vocos.from_hparams`, which imports and calls any class that the config specifies."""
    import torch
    import yaml
    from vocos import Vocos
    from vocos.feature_extractors import MelSpectrogramFeatures
    from vocos.heads import ISTFTHead
    from vocos.models import VocosBackbone

    config = yaml.safe_load((directory / "config.yaml").read_text())
    classes = {"feature_extractor": MelSpectrogramFeatures, "backbone": VocosBackbone, "head": ISTFTHead}
    vocoder = Vocos(**{name: cls(**config[name]["init_args"]) for name, cls in classes.items()})
    vocoder.load_state_dict(torch.load(directory / "pytorch_model.bin", map_location="cpu", weights_only=True))
    return vocoder.eval()


if __name__ == "__main__":
    serve_requests(load_synthesizer)
