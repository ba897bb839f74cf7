import torch

from fpdiag.core.inference.precision import disable_tf32


def test_cudnn_flags_can_be_nested_in_disable_tf32():
    cudnn = torch.backends.cudnn
    with disable_tf32():
        with cudnn.flags(enabled=False):
            assert not cudnn.enabled
        assert (cudnn.conv.fp32_precision, cudnn.deterministic) == ("ieee", True)
    assert (cudnn.allow_tf32, cudnn.deterministic) == (True, False)
