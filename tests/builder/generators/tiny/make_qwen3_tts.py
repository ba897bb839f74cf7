import json

from model_helpers import OUTPUT_DIRECTORY, create_byte_tokenizer
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration, Qwen3TTSProcessor
from qwen_tts.core.tokenizer_12hz.configuration_qwen3_tts_tokenizer_v2 import Qwen3TTSTokenizerV2Config
from qwen_tts.core.tokenizer_12hz.modeling_qwen3_tts_tokenizer_v2 import Qwen3TTSTokenizerV2Model
from safetensors.torch import save_file
from transformers import EncodecFeatureExtractor


def save_model(model, config, directory):
    directory.mkdir(exist_ok=True)
    state = {key: value.clone() for key, value in model.state_dict().items()}
    for key, value in state.items():
        if key.endswith(("embedding_sum", "embed_sum")):  # the codebooks start at zero
            value.normal_()
        elif key.startswith("decoder.") and value.ndim > 1:  # otherwise the output is too quiet to distinguish seeds
            value.normal_(std=0.5 / value[0].numel() ** 0.5)
    save_file(state, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config | {"model_type": model.config.model_type}))


Qwen3TTSProcessor(create_byte_tokenizer(OUTPUT_DIRECTORY, ["<|im_start|>", "<|im_end|>", "assistant"])).save_pretrained(
    OUTPUT_DIRECTORY
)
(OUTPUT_DIRECTORY / "generation_config.json").write_text("{}")

layer = {
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
controls = ("eos_token", "think", "nothink", "think_bos", "think_eos", "pad", "bos")
config = {
    "tts_model_type": "base",
    "tokenizer_type": "qwen3_tts_tokenizer_12hz",
    **{
        f"{name}_token_id": 290 + index
        for index, name in enumerate(("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"))
    },
    "speaker_encoder_config": {"enc_dim": 32, "enc_channels": [16, 16, 16, 16, 48]},
    "talker_config": {
        **layer,
        **{f"codec_{name}_id": 70 + index for index, name in enumerate(controls)},
        "vocab_size": 1088,
        "text_vocab_size": 300,
        "text_hidden_size": 32,
        "num_code_groups": 4,
        "rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2], "interleaved": True},
        "spk_id": {},
        "spk_is_dialect": {},
        "codec_language_id": {"english": 77},
        "code_predictor_config": {**layer, "vocab_size": 64, "num_code_groups": 4},
    },
}
save_model(Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**config)), config, OUTPUT_DIRECTORY)

codes = {"codebook_size": 64, "codebook_dim": 16, "num_quantizers": 4}
codec = {
    "encoder_valid_num_quantizers": 4,
    "encoder_config": {
        **layer,
        **codes,
        "num_filters": 4,
        "vector_quantization_hidden_dimension": 16,
        "upsample_groups": 32,
    },
    "decoder_config": {**layer, **codes, "latent_dim": 32, "decoder_dim": 32},
}
save_model(Qwen3TTSTokenizerV2Model(Qwen3TTSTokenizerV2Config(**codec)), codec, OUTPUT_DIRECTORY / "speech_tokenizer")
EncodecFeatureExtractor(sampling_rate=24000).save_pretrained(OUTPUT_DIRECTORY / "speech_tokenizer")
