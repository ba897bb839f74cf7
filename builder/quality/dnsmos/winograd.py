"""A 3 by 3 convolution in 4/9 of the multiplications: Winograd's F(6, 3) along the width.

Images are (row, column, channel). Their width is a multiple of `TILE_WIDTH` and their last column is zero, so that
rows can be concatenated with that column as the padding between them.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

TILE_WIDTH = 6
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
_INPUT_WIDTH = TILE_WIDTH + 2


def get_padded_width(column_count: int) -> int:
    return (column_count // TILE_WIDTH + 1) * TILE_WIDTH


class WinogradConvolution:
    """A convolution and ReLU. It zero-pads the width and not the height, so the output has two fewer rows.

    With `patch_kernel`, the input is the output of a `PatchExtractor`, whose layer is completed here.
    """

    def __init__(self, kernel: Tensor, bias: Tensor, patch_kernel: Tensor | None = None) -> None:
        self.channels, self._input_channels = kernel.shape[:2]
        self._patch_kernel = patch_kernel
        self._input_matrix = torch.linalg.inv(_build_vandermonde(_INPUT_WIDTH)).T.contiguous().to(kernel)
        self._output_matrix = _build_vandermonde(TILE_WIDTH).T.contiguous().to(kernel)
        transformed = torch.einsum("pw,oihw->poih", _build_vandermonde(3).to(kernel.device), kernel.double()).to(kernel)
        self._kernel = transformed.flatten(0, 1)[..., None].contiguous(memory_format=torch.channels_last)
        # Every power of 1 is 1, so a bias at that evaluation point is added once to each output column.
        self._bias = torch.cat([bias * (index == _POINTS.index(1)) for index in range(_INPUT_WIDTH)])

    def __call__(self, image: Tensor, rows: Tensor, out: Tensor) -> None:
        """Convolve the rows of `image` at the indices `rows`, in that order, into `out`."""
        flattened = image.new_empty(len(rows) * image.shape[1] + 2, self._input_channels)
        flattened[0] = flattened[-1] = 0
        if self._patch_kernel is None:
            torch.index_select(image, 0, rows, out=flattened[1:-1].view(len(rows), *image.shape[1:]))
        else:
            torch.mm(image.index_select(0, rows).flatten(0, 1), self._patch_kernel, out=flattened[1:-1]).relu_()
        tiles = flattened.unfold(0, _INPUT_WIDTH, TILE_WIDTH).mT
        tiles = torch.bmm(self._input_matrix.expand(len(tiles), -1, -1), tiles)
        tiles = tiles.view(1, len(rows), image.shape[1] // TILE_WIDTH, -1)
        products = functional.conv2d(tiles.permute(0, 3, 1, 2), self._kernel, self._bias, groups=_INPUT_WIDTH)
        products = products.permute(0, 2, 3, 1).reshape(-1, _INPUT_WIDTH, self.channels)
        output_tiles = out.view(-1, TILE_WIDTH, self.channels)
        torch.bmm(self._output_matrix.expand(len(products), -1, -1), products, out=output_tiles).relu_()


class PatchExtractor:
    """The start of a convolution with one input channel: each pixel's 3 by 3 patch, and a 1 for the bias.

    The next layer multiplies them by `kernel`, a few rows at a time, so the network's largest image is never stored.
    """

    channels = 10

    def __init__(self, kernel: Tensor, bias: Tensor) -> None:
        self.kernel = torch.cat([kernel.flatten(1).T, bias[None]])

    def __call__(self, image: Tensor, rows: Tensor, out: Tensor) -> None:
        patches = functional.pad(image[rows, :, 0], (1, 1)).unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, 9)
        out.view(-1, self.channels).copy_(functional.pad(patches, (0, 1), value=1))


Convolution = WinogradConvolution | PatchExtractor


def _build_vandermonde(term_count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial at `_POINTS` and at infinity (its leading coefficient)."""
    return torch.from_numpy(np.vstack([np.vander(_POINTS, term_count, increasing=True), np.eye(term_count)[-1]]))
