"""Predicted labels against true ones, for one case and across many."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from proxyseg.lib.imaging.labels import Labels
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.imaging.volume import Volume
from proxyseg.lib.measure.agreement import LEAST_CASES, agreement
from proxyseg.lib.measure.features import FEATURES, Features, measure_labels
from proxyseg.lib.measure.overlap import METRICS, TOLERANCE_MM, overlap_metrics


@dataclass(frozen=True)
class CaseComparison:
    """By organ. `not_scored` are predicted structures about which the truth says nothing."""

    metrics: dict[str, dict[str, float | None]]
    predicted: dict[str, Features]
    truth: dict[str, Features]
    not_scored: tuple[str, ...] = ()
    made_by: str = ""

    @property
    def mean_dice(self) -> float:
        return float(np.mean([each["dice"] or 0 for each in self.metrics.values()] or [1]))


def match_names(predicted: Labels, truth: Labels, organs: Iterable[str] | None = None) -> Labels:
    """The prediction on the truth's grid and under its names. What it lacks is empty: a miss."""
    wanted = [name for name in truth.regions if organs is None or find_name(name, organs)]
    moved = predicted.onto(truth.grid).regions
    return Labels(truth.grid, {name: moved.get(find_name(name, moved) or "", EMPTY) for name in wanted})


def compare_case(
    predicted: Labels,
    truth: Labels,
    scan: Volume | None = None,
    organs: Iterable[str] | None = None,
    tolerance_mm: float = TOLERANCE_MM,
    bin_width: float | None = None,
) -> CaseComparison:
    """An organ that both say is absent has nothing to score."""
    matched = match_names(predicted, truth, organs)
    reference = Labels(truth.grid, {name: truth.regions[name] for name in matched.regions})
    metrics = {
        name: overlap_metrics(region, truth.regions[name], truth.grid, tolerance_mm)
        for name, region in matched.regions.items()
        if region or truth.regions[name]
    }
    return CaseComparison(
        metrics,
        measure_labels(matched, scan, bin_width),
        measure_labels(reference, scan, bin_width),
        tuple(name for name in predicted.present if not find_name(name, truth.regions)),
        predicted.made_by,
    )


@dataclass(frozen=True)
class Comparison:
    """`skipped` gives, by case, why it could not be compared."""

    cases: dict[str, CaseComparison]
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def organs(self) -> list[str]:
        return list(dict.fromkeys(organ for case in self.cases.values() for organ in case.metrics))

    @property
    def worst_first(self) -> list[str]:
        return sorted(self.cases, key=lambda name: self.cases[name].mean_dice)

    @property
    def means(self) -> dict[str, dict[str, float | None]]:
        """Each metric's mean over the cases in which it is defined."""
        means: dict[str, dict[str, float | None]] = {}
        for organ in self.organs:
            rows = [case.metrics[organ] for case in self.cases.values() if organ in case.metrics]
            columns = {
                metric: [value for row in rows if (value := row[metric]) is not None] for metric in METRICS
            }
            means[organ] = {"cases": len(rows)} | {
                k: float(np.mean(v)) if v else None for k, v in columns.items()
            }
        return means

    def pairs(self, organ: str, feature: str) -> np.ndarray:
        """(predicted, true) rows. A missed or invented organ counts for volume, as zero."""
        absent = {"volume_ml": 0.0}
        rows = (
            [side.get(organ, absent).get(feature) for side in (case.predicted, case.truth)]
            for case in self.cases.values()
            if organ in case.metrics
        )
        return np.array([row for row in rows if None not in row], float).reshape(-1, 2)

    @property
    def agreement(self) -> dict[str, dict[str, dict]]:
        by_organ = {
            organ: {
                feature: agreement(*pairs.T)
                for feature in FEATURES
                if len(pairs := self.pairs(organ, feature)) >= LEAST_CASES
            }
            for organ in self.organs
        }
        return {organ: features for organ, features in by_organ.items() if features}

    def as_dict(self) -> dict:
        return {
            "organs": self.means,
            "cases": {name: case.metrics for name, case in self.cases.items()},
            "agreement": self.agreement,
            "not_scored": {name: case.not_scored for name, case in self.cases.items() if case.not_scored},
            "skipped": self.skipped,
        }
