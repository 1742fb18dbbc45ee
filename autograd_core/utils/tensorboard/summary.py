"""Tensors and arrays as TensorBoard's records."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from autograd_core.memory import Array
from autograd_core.tensor_base import is_tensor

_IMAGES_IN_A_ROW = 8


def _as_array(values: Any) -> Array:
    if not is_tensor(values):
        return np.asarray(values)
    plain = values.detach()
    # NumPy has no bfloat16.
    return np.asarray((plain.double() if plain.is_floating_point() else plain).numpy())


def scalar(tag: str, value: Any) -> Any:
    array = _as_array(value)
    if array.size != 1:
        raise AssertionError(f"Tensor should contain one element, but has shape {array.shape}")
    return Summary(value=[Summary.Value(tag=tag, simple_value=array.item())])


def _default_edges() -> Array:
    """TensorFlow's: each bucket is a tenth wider than the last, from 1e-12 to 1e20."""
    positive = 1e-12 * 1.1 ** np.arange(math.ceil(math.log(1e32, 1.1)))
    return np.concatenate([-positive[::-1], [0], positive])


def histogram(tag: str, values: Any, bins: Any) -> Any:
    numbers = _as_array(values).astype(float).reshape(-1)
    is_default = isinstance(bins, str) and bins == "tensorflow"
    counts, edges = np.histogram(numbers, _default_edges() if is_default else bins)
    (used,) = counts.nonzero()
    if not used.size:
        raise ValueError("The histogram is empty: there is no finite value within its bins.")
    first, end = used[0], used[-1] + 1
    record = HistogramProto(
        min=numbers.min(),
        max=numbers.max(),
        num=numbers.size,
        sum=numbers.sum(),
        sum_squares=numbers.dot(numbers),
        # A bucket has only its right edge, so an empty one in front gives the left edge.
        bucket_limit=edges[first : end + 1].tolist(),
        bucket=[0, *counts[first:end].tolist()],
    )
    return Summary(value=[Summary.Value(tag=tag, histo=record)])


def _as_picture(images: Array, dataformats: str) -> Array:
    """[height, width, channel], with the images of a batch side by side."""
    if len(dataformats) != images.ndim:
        raise AssertionError(
            f"size of input tensor and input format are different: {images.shape}, {dataformats}"
        )
    missing = "".join(letter for letter in "NC" if letter not in dataformats)
    images = images.reshape((1,) * len(missing) + images.shape)
    images = images.transpose([(missing + dataformats).index(letter) for letter in "NHWC"])
    if images.shape[-1] == 1:
        images = images.repeat(3, -1)
    columns = min(len(images), _IMAGES_IN_A_ROW)
    images = np.pad(images, [(0, -len(images) % columns), (0, 0), (0, 0), (0, 0)])
    rows = images.reshape(-1, columns, *images.shape[1:])
    return np.vstack([np.hstack(row) for row in rows])


def image(tag: str, images: Any, dataformats: str) -> Any:
    """Values lie between 0 and 1, or between 0 and 255 where they are bytes."""
    from PIL import Image

    picture = _as_picture(_as_array(images), dataformats.upper())
    if picture.dtype != np.uint8:
        picture = (picture.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(picture).save(png, "PNG")
    height, width, channels = picture.shape
    record = Summary.Image(
        height=height, width=width, colorspace=channels, encoded_image_string=png.getvalue()
    )
    return Summary(value=[Summary.Value(tag=tag, image=record)])
