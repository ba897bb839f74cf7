from importlib.resources import files

import torch
import yaml
from f5_tts.model import CFM, DiT
from model_helpers import OUTPUT_DIRECTORY
from safetensors.torch import save_file
from vocos import Vocos

architecture = yaml.safe_load(files("f5_tts").joinpath("configs/F5TTS_v1_Base.yaml").read_text())["model"]["arch"]
architecture |= {"dim": 32, "depth": 1, "heads": 2, "text_dim": 16, "conv_layers": 1}
model = CFM(transformer=DiT(**architecture, text_num_embeds=2545, mel_dim=100))
for parameter in model.parameters():  # the output layers start at zero, which would hide the text and the reference
    torch.nn.init.normal_(parameter, std=0.1)
(OUTPUT_DIRECTORY / "F5TTS_v1_Base").mkdir()
state = {f"ema_model.{key}": value.contiguous() for key, value in model.state_dict().items()}
save_file(state, OUTPUT_DIRECTORY / "F5TTS_v1_Base" / "model_1250000.safetensors")

frames = {"n_fft": 1024, "hop_length": 256, "padding": "center"}
vocos = {
    "feature_extractor": {
        "class_path": "vocos.feature_extractors.MelSpectrogramFeatures",
        "init_args": {"sample_rate": 24000, "n_mels": 100, **frames},
    },
    "backbone": {
        "class_path": "vocos.models.VocosBackbone",
        "init_args": {"input_channels": 100, "dim": 16, "intermediate_dim": 16, "num_layers": 1},
    },
    "head": {"class_path": "vocos.heads.ISTFTHead", "init_args": {"dim": 16, **frames}},
}
(OUTPUT_DIRECTORY / "config.yaml").write_text(yaml.safe_dump(vocos))
torch.save(Vocos.from_hparams(OUTPUT_DIRECTORY / "config.yaml").state_dict(), OUTPUT_DIRECTORY / "pytorch_model.bin")
