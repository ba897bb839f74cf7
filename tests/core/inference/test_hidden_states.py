import pytest
import torch
import transformers

from fpdiag.attribution import load_attributor
from fpdiag.core.inference.hidden_states import tie_last_hidden_states
from fpdiag.core.inference.loading import load_model
from fpdiag.core.inference.model_files import fetch_model
from support.layer_sum_models import SAMPLES, build_layer_sum_classifier

INPUTS = torch.from_numpy(SAMPLES)[None]
STABLE = {"do_stable_layer_norm": True}
HUBERT_LOGITS = [2.13293, -1.42709]


def reload_model(model, directory):
    model.save_pretrained(directory)
    return load_model(transformers.AutoModelForAudioClassification, fetch_model(directory))


# The expected logits come from transformers 4.57.6.
@pytest.mark.parametrize(
    ("model_type", "settings", "expected"),
    [
        ("hubert", STABLE, HUBERT_LOGITS),
        ("hubert", {}, [2.40679, -3.37622]),
        ("wav2vec2", STABLE, [-4.23824, -2.88372]),
        ("wavlm", STABLE, [0.63714, -0.62246]),
        ("unispeech", STABLE, [-0.02859, 5.20591]),
        ("unispeech-sat", STABLE, [1.44462, -4.33995]),
        ("wav2vec2-conformer", {}, [-1.19128, 0.27873]),
        ("sew", {}, [0.1272, 1.69386]),
    ],
)
def test_weighted_layer_sum_logits_match_transformers_4(tmp_path, model_type, settings, expected):
    model = reload_model(build_layer_sum_classifier(model_type, **settings), tmp_path)
    assert model(INPUTS).logits[0].tolist() == pytest.approx(expected, abs=1e-3)


def test_third_party_attributor_matches_transformers_4(tmp_path):
    build_layer_sum_classifier("hubert", **STABLE).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path)
    expected = torch.tensor(HUBERT_LOGITS).softmax(dim=0).tolist()
    assert load_attributor(tmp_path, device="cpu").predict([SAMPLES])[0] == pytest.approx(expected, abs=1e-4)


def test_explicit_config_value_is_kept(tmp_path):
    model = build_layer_sum_classifier("hubert", tie_last_hidden_states=False, **STABLE)
    torch.testing.assert_close(reload_model(model, tmp_path)(INPUTS).logits, model(INPUTS).logits)


def test_encoder_nested_in_a_custom_module_is_tied():
    encoder = build_layer_sum_classifier("wav2vec2", **STABLE).base_model
    tie_last_hidden_states(torch.nn.Sequential(encoder))
    output = encoder(INPUTS, output_hidden_states=True)
    assert torch.equal(output.hidden_states[-1], output.last_hidden_state)
