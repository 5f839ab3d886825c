"""Results as rows of cells, for a terminal, a page or a spreadsheet."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from proxyseg.lib.measure.comparison import Comparison
from proxyseg.lib.measure.features import FEATURES, LIVER_TO_SPLEEN, UNRELIABLE, Features
from proxyseg.lib.measure.overlap import METRICS
from proxyseg.lib.output import replacing

Table = list[list[str]]
MEASUREMENT_COLUMNS = ("organ", *FEATURES, "cut_off", *LIVER_TO_SPLEEN)
UNRELIABLE_NOTE = "* Swayed by a few voxels, so unreliable from automatic masks."
SHORT = {"mean_surface_distance_mm": "msd_mm"}


def shown(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"
    return str(value)


def marked(feature: str) -> str:
    return feature + "*" * (feature in UNRELIABLE)


def features_table(measured: Mapping[str, Features]) -> Table:
    rows = [
        [
            organ,
            *(shown(each.get(feature)) for feature in FEATURES),
            "cut off by the scan" * bool(each["cut_off"]),
        ]
        for organ, each in measured.items()
    ]
    return [["organ", *map(marked, FEATURES), ""], *rows]


def liver_to_spleen_table(measured: Mapping[str, Features]) -> Table:
    liver = measured.get("liver", {})
    partial = any(measured.get(organ, {}).get("cut_off") for organ in ("liver", "spleen"))
    return [
        [key, shown(liver[key]), "from organs that are cut off" * partial]
        for key in LIVER_TO_SPLEEN
        if key in liver
    ]


def metrics_table(by_organ: Mapping[str, Mapping[str, Any]]) -> Table:
    columns = [key for key in ("cases", *METRICS) if any(key in row for row in by_organ.values())]
    rows = [[organ, *(shown(row[key]) for key in columns)] for organ, row in by_organ.items()]
    return [["organ", *(SHORT.get(key, key) for key in columns)], *rows]


def agreement_table(comparison: Comparison, features: Sequence[str] = FEATURES) -> Table:
    rows = [
        [
            organ,
            marked(feature),
            str(each["cases"]),
            f"{shown(each['icc'])} ({shown(each['icc_low'])} to {shown(each['icc_high'])})",
            shown(each["grade"]),
            f"{shown(each['bias'])} ({shown(each['limit_low'])} to {shown(each['limit_high'])})",
            shown(each["p"]),
            *(f"{each[f'{side}_5_percent']:.0%}" for side in ("within", "over", "under")),
        ]
        for organ, by_feature in comparison.agreement.items()
        for feature, each in by_feature.items()
        if feature in features
    ]
    header = [
        "organ",
        "feature",
        "cases",
        "ICC (95% interval)",
        "grade",
        "bias (limits)",
        "p",
        "within 5%",
        "over",
        "under",
    ]
    return [header, *rows] if rows else []


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(columns)
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that opens like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
