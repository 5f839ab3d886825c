"""Whether a candidate takes the serving model's place."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from proxyseg.lib.workspace.submitted import LEAST_JUDGES

MARGIN = 0.005
MOST_LOSS = 0.02
# On organs that no held-out patient has, the serving model's answer stands in for the truth.
MOST_DISAGREEMENT = 0.1
LEAST_NEW_ORGAN = 0.5
LEAST_FIRST_MODEL = 0.7

# For each organ, each patient's scores: the serving model's and the candidate's.
Scores = dict[str, dict[str, list[tuple[float, float]]]]


def _scores() -> Scores:
    return defaultdict(lambda: defaultdict(list))


@dataclass(frozen=True)
class Evidence:
    labelled: Scores = field(default_factory=_scores)
    unlabelled: Scores = field(default_factory=_scores)


@dataclass(frozen=True)
class Verdict:
    """`scores` and `agreement` are [before, after] for each organ."""

    objections: list[str]
    scores: dict[str, list[float]]
    agreement: dict[str, list[float]]
    unlearned: list[str]

    @property
    def did_harm(self) -> bool:
        return any(now < old - MOST_LOSS for old, now in self.scores.values())


def decide(evidence: Evidence, new: Mapping[str, int], has_rival: bool) -> Verdict:
    scores = _means({organ: each for organ, each in evidence.labelled.items() if len(each) >= LEAST_JUDGES})
    agreement = {organ: each for organ, each in _means(evidence.unlabelled).items() if organ not in scores}
    unlearned = [organ for organ in new if has_rival and scores.get(organ, (0, 0))[1] < LEAST_NEW_ORGAN]
    if not scores:
        return Verdict([f"no organ could be scored on {LEAST_JUDGES} held-out patients"], {}, agreement, [])
    before, after = (fmean(each) for each in zip(*scores.values(), strict=True))
    objections = [f"the new organ {organ} is under {LEAST_NEW_ORGAN}" for organ in unlearned]
    if has_rival and after < before + MARGIN:
        objections.append(f"the mean went from {before:.3f} to {after:.3f}, and must gain {MARGIN}")
    if not has_rival and after < LEAST_FIRST_MODEL:
        objections.append(f"the mean is {after:.3f}, and a first model needs {LEAST_FIRST_MODEL}")
    objections += [
        f"{organ} fell from {old:.3f} to {now:.3f}"
        for organ, (old, now) in scores.items()
        if now < old - MOST_LOSS
    ]
    objections += [
        f"{organ}, which nobody labelled, agrees only {now:.3f} with the serving model"
        for organ, (old, now) in agreement.items()
        if now < old - MOST_DISAGREEMENT
    ]
    return Verdict(objections, scores, agreement, unlearned)


def _means(scores: Scores) -> dict[str, list[float]]:
    """Over each patient's scans, and then over patients."""
    return {
        organ: np.mean([np.mean(pairs, 0) for pairs in patients.values()], 0).round(4).tolist()
        for organ, patients in scores.items()
    }
