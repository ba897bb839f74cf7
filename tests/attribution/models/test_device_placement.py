"""PyTorch's fake tensors have a device and no data, so they detect a tensor left on the CPU without a GPU."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from fpdiag.attribution.architectures import ARCHITECTURES, parse_options
from fpdiag.attribution.training.model_spec import resolve_model_spec
from support.datasets import LABELS


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_is_classified_on_the_device_of_the_model(architecture, backbones):
    backbone_types = ARCHITECTURES[architecture].backbone_types
    options = parse_options(architecture, {"backbone": backbones[backbone_types[0]]} if backbone_types else {})
    model = resolve_model_spec(architecture, options, LABELS).build()
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        logits = model.to("meta")(torch.empty(2, 8000, device="meta")).logits
    assert (logits.device.type, logits.shape) == ("meta", (2, len(LABELS)))
