"""The app's `--conf NAME VALUE` options."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from proxyseg.lib.errors import InputError


@dataclass(frozen=True)
class Options:
    workspace: Path | None = None
    models: Path | None = None
    cache_mb: NonNegativeInt = 800
    disk_cache_mb: NonNegativeInt = 4096
    upload_limit_mb: PositiveInt = 2048
    label_format: Literal["seg", "rtstruct"] = "seg"
    origins: str = ""
    # MONAI Label's own.
    server_mode: bool = False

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
