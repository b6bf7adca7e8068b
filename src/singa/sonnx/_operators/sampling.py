"""Reading images at computed places."""

from typing import Literal

import numpy as np

from singa._functional import sampling
from singa._functional.indexing import checked
from singa._functional.regions import pool_regions
from singa._ops import Value, maximum
from singa.sonnx._host import read
from singa.sonnx._operators.table import Ints, Limit, operator, require

MODES: dict[str, sampling.Mode] = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}
MOST_SAMPLES = 4096  # along one side of a box


@operator("GridSample", Limit("integers", lambda use: use.gives_integers))
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["linear", "cubic", sampling.Mode],
    padding_mode: sampling.Outside,
    align_corners: int,
) -> Value:
    known = MODES[mode.removeprefix("bi")]
    return sampling.grid_sample(x, grid, known, padding_mode, bool(align_corners))


@operator("AffineGrid")
def affine_grid(theta: Value, size: Ints, *, align_corners: int) -> Value:
    return sampling.affine_grid(theta, size, bool(align_corners))


@operator("RoiAlign")
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Value:
    """With no `sampling_ratio`, Python reads how many samples the largest box needs."""
    size = output_height, output_width
    fits = (
        x.ndim == 4 and min(x.shape[2:]) and boxes.shape == (*images.shape, 4) == (images.size, 4)
    )
    shapes = f"{x.shape}, {boxes.shape} and {images.shape}"
    require(fits, f"(N, C, H, W) images, (R, 4) boxes and R indices, but got {shapes}")
    require(min(size) > 0 <= sampling_ratio, "a positive output size, and no negative ratio")
    corners = boxes.widened()[:, ::-1] * spatial_scale  # bottom, right, top, left
    if coordinate_transformation_mode == "half_pixel":
        corners = corners - 0.5
    starts, lengths = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    if coordinate_transformation_mode != "half_pixel":
        lengths = maximum(lengths, 1)
    if sampling_ratio:
        counts, most = lengths.detached().filled(sampling_ratio), [sampling_ratio] * 2
    else:
        cells = x.owner.constant(np.array(size, lengths.dtype))
        counts = (lengths.detached() / cells).map("ceil")
        most = read(counts).max(0, initial=1).tolist()
    fits = all(n * cells <= MOST_SAMPLES for n, cells in zip(most, size, strict=True))
    require(fits, f"at most {MOST_SAMPLES} samples along a box, but {size} cells have {most} each")
    y = pool_regions(
        x.widened(), checked("it", images, x.shape, 0), starts, lengths, counts,
        size=size, most=(int(most[0]), int(most[1])), is_max=mode == "max",
    )  # fmt: skip
    return y.cast(x.dtype)
