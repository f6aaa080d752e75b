"""Pools regions of an image whose corners are data."""

from dataclasses import dataclass

from tvmnn.ir.ops.base import UnaryOp


@dataclass(frozen=True)
class RoiAlign(UnaryOp):
    """Divides each region into bins, and reduces a grid of bilinear samples in each bin.

    The inputs are images (batch, height, width, channels), regions (count, 4) as left, top, width and height in pixels,
    and each region's int32 image index, which is clamped. The output is (count, bin rows, bin columns, channels).
    A sample that is more than one pixel outside the image is 0.
    """

    grid_size: int  # The samples along each axis of a bin. With 0, it is the bin's size, rounded up.
    is_maximum: bool  # Selects the largest weighted pixel of any sample, instead of the mean of the samples.

    def has_valid_shapes(self) -> bool:
        images, regions, indices = (info.shape for info in self.inputs)
        result = self.result.shape
        has_ranks = len(images) == len(result) == 4 and all(images)
        return has_ranks and (regions, indices, images[3]) == ((result[0], 4), result[:1], result[3])
