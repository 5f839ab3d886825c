"""The app's `--conf NAME VALUE` options."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.organs import name_key, standard_name

MOST_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class Options:
    workspace: Path | None = None
    models: Path | None = None
    cache_mb: NonNegativeInt = 800
    disk_cache_mb: NonNegativeInt = 4096
    upload_limit_mb: PositiveInt = 2048
    label_format: Literal["seg", "rtstruct"] = "seg"
    origins: str = ""
    labels: str = ""
    auto_train: bool = True
    train_minutes: Annotated[float, Field(gt=0, le=MOST_MINUTES)] = 10
    # MONAI Label's own.
    server_mode: bool = False

    @property
    def label_names(self) -> list[str]:
        """Commas or semicolons part them. A JSON list reads the same."""
        names = (standard_name(each.strip("[]\"' ")) for each in re.split("[,;]", self.labels))
        return list({name_key(name): name for name in names if name not in ("", "background")}.values())

    @classmethod
    def parse(cls, conf: Mapping[str, str]) -> "Options":
        names = [each.name for each in fields(cls)]
        for unknown in sorted(conf.keys() - names):
            close = get_close_matches(unknown, names, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(names[:-1])}."
            logging.getLogger(__name__).warning("There is no option %r. %s", unknown, hint)
        try:
            return TypeAdapter(cls).validate_python(conf)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"--conf {first['loc'][0]} {first['input']}: {first['msg']}.") from None
