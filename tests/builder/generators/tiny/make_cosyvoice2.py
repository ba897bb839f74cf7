"""Save tiny CosyVoice2 weights, except the ONNX models. Runs in the checkout, and shrinks its training config."""

import re
import sys
from pathlib import Path
from types import ModuleType

import torch
from hyperpyyaml import load_hyperpyyaml
from model_helpers import OUTPUT_DIRECTORY, create_byte_tokenizer
from transformers import Qwen2Config, Qwen2ForCausalLM

qwen = OUTPUT_DIRECTORY / "CosyVoice-BlankEN"
create_byte_tokenizer(qwen, []).save_pretrained(qwen)
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
Qwen2ForCausalLM(Qwen2Config(vocab_size=300, num_hidden_layers=1, **sizes)).save_pretrained(qwen)

text = Path("examples/libritts/cosyvoice2/conf/cosyvoice2.yaml").read_text()
# The training entries remain, because the published file has them too, and loading imports their modules.
text = text.replace("896", "32").replace("channels: [256]", "channels: [32]")
text = re.sub(r"(num_blocks|n_blocks|num_mid_blocks): \d+", r"\1: 1", text)
text = re.sub(r"(base_channels|cond_channels|linear_units): \d+", r"\1: 32", text)
(OUTPUT_DIRECTORY / "cosyvoice2.yaml").write_text(text)

sys.modules["pyworld"] = ModuleType("pyworld")
modules = load_hyperpyyaml(text, overrides={"qwen_pretrain_path": str(qwen)})
# Limit the vocabulary to about the token limit of a short text, so that only some seeds reach the stop token.
modules["llm"].llm_decoder.bias.data[100:6561] = -30
modules["llm"].llm_decoder.bias.data[6562:] = -30
for name in ("llm", "flow", "hift"):
    torch.save(modules[name].state_dict(), OUTPUT_DIRECTORY / f"{name}.pt")
