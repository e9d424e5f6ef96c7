"""Pipelines that run their later stages too, as a loader would."""

from asyncloader.transforms.pipeline import ImagePipeline


class WholePipeline(ImagePipeline):
    def __init__(self, transform, **options):
        start = ImagePipeline(transform, **options)
        super().__init__(transform, **options)
        for name in ("from_bytes", "from_decoded", "from_array"):
            setattr(self, name, start.with_later(getattr(start, name)))
