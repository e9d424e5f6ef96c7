"""docs/extending.md reads the files of docs/tables.md."""

from tests.support.docs_tables import prepare

__all__ = ["prepare"]
