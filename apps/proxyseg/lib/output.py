"""Writing a file whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxyseg.lib.errors import InputError


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is an input, which is never overwritten. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft of the same name, which takes the path's place once it is safely on disk."""
    is_new = not path.parent.exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".draft-") as drafts:
        draft = Path(drafts, path.name)
        yield draft
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
        draft.replace(path)
    if os.name == "posix":
        # The new name, and its folder's if that is new too, must survive a power cut as well.
        for folder in (path.parent, path.parent.parent)[: 1 + is_new]:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
