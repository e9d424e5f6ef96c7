"""From a field's files to its value: on its own, or as part of a sample that is transformed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from asyncloader.datasets.recipe import Steps
from asyncloader.datasets.tables.clips import ClipLoader, leading_resize
from asyncloader.datasets.tables.contents import FieldFiles
from asyncloader.datasets.tables.files import Files, NamedFiles
from asyncloader.datasets.tables.pixel_cache import Decoder, PixelCache
from asyncloader.datasets.tables.recipe import Part
from asyncloader.fields import Field, Image, Video
from asyncloader.runtime.steps import Step, Where, steps_of
from asyncloader.storage.cache import CachedReader
from asyncloader.transforms.decoder import ImageDecoder
from asyncloader.transforms.image_types import ImageType, to_array
from asyncloader.transforms.pipeline import Decoding, ImagePipeline

Transform = Callable[[Any], Any]


def decoding_of(field: Field) -> Decoding | None:
    """How to decode it, if it is an image and that is left to us."""
    if isinstance(field, Image) and type(field).decode is Image.decode:
        return Decoding(field.mode, field.apply_exif, field.max_pixels)
    return None


def transformed_alone(
    field: Field,
    data: FieldFiles,
    transform: Transform | None,
    fused: bool,
    image_type: ImageType | None = None,
) -> Part:
    """An image or a clip that shares its draws with no other field, and so is decoded for them."""
    decoding = decoding_of(field)
    mode, apply_exif, max_pixels = decoding or Decoding()
    pipeline = ImagePipeline(
        transform,
        fused=fused,
        image_type=image_type,
        mode=mode,
        apply_exif=apply_exif,
        max_pixels=max_pixels,
        holds="clip" if isinstance(field, Video) else "image" if decoding else "anything",
    )
    if isinstance(field, Video):
        part = ClipLoader(field, data, leading_resize(transform)).part()
        return part.then(*pipeline.steps(pipeline.from_array))
    if decoding is None:
        return untransformed(field, data).then(*pipeline.steps(pipeline.from_array))
    part = _through_cache(data.files, pipeline, apply_exif) or Part.reading(data.files)
    return part.then(*pipeline.file_steps())


def opened_image(files: Files, decoder: ImageDecoder, decoding: Decoding) -> Part:
    """An image for a sample's transform, which decodes a JPEG only once its crop is known."""
    if cached := _through_cache(files, decoder, decoding.apply_exif):
        return cached.then(
            Step(lambda got: decoder.open(got) if type(got) is bytes else got, Where.CPU)
        )
    return Part.reading(files).then(Step(decoder.open, Where.CPU))


def untransformed(field: Field, data: FieldFiles) -> Part:
    """Any field but an image that we decode. A user's own `decode` is a foreign step."""
    if isinstance(field, Video):
        return ClipLoader(field, data, None).part()
    part, decode = Part.reading(data.files), getattr(field.decode, "__func__", None)
    if decode is not Field.decode:
        if _is_ours(field):
            return part.then(Step(field.decode, Where.CPU))
        part = part.then(*steps_of(field.decode))
    return part.then(*_AS_KIND[field.kind])


def _is_ours(field: Field) -> bool:
    """Whether its `decode` is a method of this package's that we know to draw no random numbers."""
    method = type(field).decode
    is_method = getattr(field.decode, "__func__", None) is method
    return is_method and method.__module__.startswith("asyncloader.")


def _through_cache(files: Files, decoder: Decoder, apply_exif: bool) -> Part | None:
    """A part that gives `Decoded` pixels, or the bytes of an image whose pixels are not kept."""
    if isinstance(files, NamedFiles) and isinstance(files.reader, CachedReader):
        return PixelCache(files.index, files.reader, decoder, apply_exif).part()
    return None


def _as_image(value: Any) -> Any:
    image = to_array(value)
    if image.ndim not in (2, 3, 4):
        raise TypeError(
            'with kind="image", decode must give an image (H, W, C) or a clip (T, H, W, C), '
            f"not a {type(value).__name__} of shape {image.shape}"
        )
    return np.atleast_3d(image)


_AS_KIND: dict[str | None, Steps] = {
    None: (),
    "image": (Step(_as_image, Where.CPU),),
    "mask": (Step(np.asarray, Where.CPU),),
}
