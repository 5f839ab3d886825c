"""Self-contained HTML reports."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from proxyseg import __version__
from proxyseg.lib.measure import tables
from proxyseg.lib.measure.comparison import Comparison
from proxyseg.lib.measure.features import Features
from proxyseg.lib.output import replacing


def write_measurement_report(
    path: Path, name: str, measured: Mapping[str, Features], overlay: Image.Image, settings: Mapping[str, Any]
) -> None:
    _render(
        path,
        f"Measurements of {name}",
        settings,
        overlay=_embedded(overlay),
        features=tables.features_table(measured),
        ratios=tables.liver_to_spleen_table(measured),
    )


def write_comparison_report(
    path: Path, comparison: Comparison, overlays: Mapping[str, Image.Image], settings: Mapping[str, Any]
) -> None:
    cases = [
        {
            "name": name,
            "dice": tables.shown(comparison.cases[name].mean_dice),
            "overlay": _embedded(overlays[name]) if name in overlays else None,
            "table": tables.metrics_table(comparison.cases[name].metrics),
            "not_scored": comparison.cases[name].not_scored,
        }
        for name in comparison.worst_first
    ]
    plots = {
        organ: _embedded(_volume_plots(comparison.pairs(organ, "volume_ml"), features["volume_ml"]))
        for organ, features in comparison.agreement.items()
    }
    _render(
        path,
        f"Comparison of {len(cases)} {'case' if len(cases) == 1 else 'cases'}",
        settings,
        means=tables.metrics_table(comparison.means),
        volumes=tables.agreement_table(comparison, ["volume_ml"]),
        agreement=tables.agreement_table(comparison, tables.FEATURES[1:]),
        plots=plots,
        cases=cases,
        skipped=comparison.skipped,
    )


def _volume_plots(pairs: np.ndarray, figures: Mapping[str, Any]) -> Image.Image:
    predicted, truth = pairs.T
    figure = Figure((7.6, 3.1), dpi=110, layout="constrained")
    scatter, bland_altman = figure.subplots(1, 2)
    scatter.axline((truth.mean(), truth.mean()), slope=1, color="0.6", linewidth=1)
    scatter.scatter(truth, predicted, 18)
    scatter.set(xlabel="True volume (ml)", ylabel="Predicted volume (ml)", title="Scatter")
    bland_altman.scatter(pairs.mean(1), predicted - truth, 18)
    for key, style in (("limit_low", "--"), ("bias", "-"), ("limit_high", "--")):
        bland_altman.axhline(figures[key], color="0.6", linewidth=1, linestyle=style)
    bland_altman.set(xlabel="Mean of the two (ml)", ylabel="Predicted minus true (ml)", title="Bland-Altman")
    figure.savefig(buffer := io.BytesIO(), format="png")
    return Image.open(buffer)


def _embedded(image: Image.Image) -> str:
    # Plots need sharp lines; scans would be several times as large that way.
    kind = "png" if image.mode == "RGBA" else "jpeg"
    image.save(buffer := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _render(path: Path, title: str, settings: Mapping[str, Any], **parts: Any) -> None:
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template(
        "report.html"
    )
    facts = {"ProxySeg": __version__, **settings}
    with replacing(path) as draft:
        draft.write_text(
            template.render(title=title, settings=facts, unreliable=tables.UNRELIABLE_NOTE, **parts), "utf-8"
        )
