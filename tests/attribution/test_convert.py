import json
import shutil

import numpy as np
import pytest
from transformers import pipeline

from fpdiag.attribution import convert_model, load_attributor
from fpdiag.attribution.convert import list_converted_files
from fpdiag.core.errors import FpdiagError
from support.datasets import LABELS, make_voiced_signal
from support.modules import create_module, write_onnx_model, write_repository


@pytest.mark.parametrize("form", ["factory", "onnx"])
def test_the_published_files_reproduce_the_model_without_its_repository(command, tmp_path, form):
    factory, checkpoint = write_repository(tmp_path / "repository")
    onnx_path = write_onnx_model(tmp_path / "repository/tones.onnx", external_data=True)
    model, options = (factory, {"checkpoint": checkpoint}) if form == "factory" else (onnx_path, {})
    clips = [make_voiced_signal(seed, seconds) for seed, seconds in enumerate((0.5, 1))]
    original = load_attributor(model, labels=LABELS, device="cpu", **options)
    expected = original.predict(clips)
    flags = ["--labels", ",".join(LABELS), *(f"--{key}={value}" for key, value in options.items())]
    report = json.loads(command("convert", model, "--out", tmp_path / "out", *flags, "--json").stdout)
    assert report["source_files"] == (["factory.py", "networks/tones.py", "settings.json"] if options else [])
    shutil.rmtree(tmp_path / "repository")
    (hub := tmp_path / "hub").mkdir()
    for path in list_converted_files(tmp_path / "out"):
        assert str(tmp_path).encode() not in path.read_bytes()
        shutil.copy(path, hub)

    classify = pipeline("audio-classification", model=str(hub), trust_remote_code=True, device="cpu")
    scores = [{item["label"]: item["score"] for item in row} for row in classify(clips, batch_size=2, top_k=None)]
    np.testing.assert_allclose([[row[label] for label in LABELS] for row in scores], expected, atol=1e-5)
    converted = load_attributor(hub, trust_remote_code=True, device="cpu")
    np.testing.assert_allclose(converted.predict(clips), expected, atol=1e-5)
    assert converted.record.model_dump(exclude={"name"}) == original.record.model_dump(exclude={"name"})
    with pytest.raises(FpdiagError, match="trust remote code"):
        load_attributor(hub, device="cpu")
    (hub / "model.safetensors").write_bytes(b"")
    with pytest.raises(FpdiagError, match="truncated"):
        list_converted_files(hub)


def test_a_model_that_other_machines_cannot_construct_is_rejected(tmp_path):
    factory, checkpoint = write_repository(tmp_path / "repository")
    path = tmp_path / "repository/factory.py"
    path.write_text(path.read_text() + f"\nimport torch\ntorch.load({str(checkpoint)!r})")
    with pytest.raises(FpdiagError, match=r"reads .*best\.pt"):
        convert_model(factory, tmp_path / "out", checkpoint=checkpoint, labels=LABELS)
    with pytest.raises(FpdiagError, match=r"FILE\.py:FACTORY"):
        convert_model(create_module(), tmp_path / "out", labels=LABELS)
    assert not (tmp_path / "out").exists()
