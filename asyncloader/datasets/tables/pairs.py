"""Tables in torchvision's form: a file and its label, each with a transform of its own."""

from asyncloader.datasets.recipe import Recipe, Steps
from asyncloader.datasets.tables.contents import Contents, FieldFiles, IndexContents
from asyncloader.datasets.tables.dataset import TableDataset
from asyncloader.datasets.tables.decoding import Transform, transformed_alone
from asyncloader.datasets.tables.recipe import Part, TableRecipe
from asyncloader.fields import Field
from asyncloader.index import Index
from asyncloader.runtime.steps import Step, Where, steps_of
from asyncloader.storage import Reader
from asyncloader.transforms.compose import check_step
from asyncloader.transforms.image_types import ImageType


class PairDataset(TableDataset):
    """`(file, label)` for each row of `index`, or the file alone if it has no labels."""

    def __init__(
        self,
        index: Index,
        file: Field,
        reader: Reader,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        image_type: ImageType | None = None,
    ) -> None:
        if transform is not None:
            check_step(transform)
        self._set_up(IndexContents(index, file, reader), reader, transform, image_type)
        self.index = index
        self.classes = index.classes
        self.target_transform = target_transform

    def _present_contents(self) -> Contents:
        """Subclasses have attributes that users may change between two epochs."""
        return self._contents

    def _file_part(self, field: Field, data: FieldFiles, fused: bool) -> Part:
        return transformed_alone(field, data, self.transform, fused, self.image_type)

    def _target_steps(self) -> Steps:
        return steps_of(self.target_transform)

    def _recipe(self, fused: bool) -> Recipe:
        contents = self._present_contents()
        parts = [
            self._file_part(contents.fields[key], data, fused)
            if isinstance(data, FieldFiles)
            else Part(data.take, self._target_steps())
            for key, data in contents.data.items()
        ]
        finish = (Step(tuple, Where.INLINE),) if len(parts) > 1 else ()
        return TableRecipe(contents, self.reader, parts, finish)
