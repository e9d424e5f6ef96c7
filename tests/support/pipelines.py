"""Pipelines that run their later stages too, as a loader would."""

from asyncloader.transforms.compose import Chain
from asyncloader.transforms.pipeline import ImagePipeline


def with_later(pipeline, begin):
    rest = Chain([])
    rest.stages = pipeline.later
    return lambda value: rest.run(begin(value))


class WholePipeline(ImagePipeline):
    def __init__(self, transform, **options):
        start = ImagePipeline(transform, **options)
        super().__init__(transform, **options)
        for name in ("from_bytes", "from_decoded", "from_array"):
            setattr(self, name, with_later(start, getattr(start, name)))
