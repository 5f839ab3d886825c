"""Training a model from data sets in nnU-Net's raw layout."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from tqdm import tqdm

from proxyseg.lib.api.files import StrPath
from proxyseg.lib.api.models import PLANS, SHIPPED
from proxyseg.lib.engine import loop
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.losses import IGNORE
from proxyseg.lib.engine.models import CARD, WEIGHTS, read_plan, save_model, write_plan
from proxyseg.lib.engine.optimisers import OPTIMISERS
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.dataset import (
    IGNORED,
    Dataset,
    LabelledScan,
    read_dataset,
    report_faults,
)
from proxyseg.lib.imaging.labels import Labels, paint
from proxyseg.lib.methods.auto.fingerprint import CaseFacts, fingerprint
from proxyseg.lib.methods.auto.plan import BUDGETS, Plan, make_plan
from proxyseg.lib.methods.auto.recipe import SegmenterRecipe
from proxyseg.lib.methods.mai.recipe import MaiRecipe
from proxyseg.lib.methods.prepare import prepare_case
from proxyseg.lib.methods.refine.recipe import RefinerRecipe

RECIPES: dict[str, Any] = {"segmenter": SegmenterRecipe, "refiner": RefinerRecipe, "mai": MaiRecipe}
Chosen = list[tuple[Dataset, LabelledScan]]
# Cases are stored finer than the network sees them, since augmentation resamples them again.
OVERSAMPLING = 0.67


def train(
    kind: str,
    datasets: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    minutes: float = 60,
    hold_out: Iterable[str] = (),
    optimiser: str = "muon",
    budget: str = "cpu",
    seed: int = 0,
) -> Path:
    """Train a `segmenter`, a `refiner` or `mai` into `output`/`kind`, and return that folder.

    The same call again resumes. `minutes` counts all the training so far.
    """
    for what, given, choices in (
        ("model", kind, PLANS),
        ("optimiser", optimiser, OPTIMISERS),
        ("budget", budget, BUDGETS),
    ):
        if given not in choices:
            raise InputError(f"The {what} must be one of {', '.join(choices)}, not {given!r}.")
    if not 0 < minutes < np.inf:
        raise InputError(f"The minutes must be a positive number, not {minutes}.")
    folders = [Path(each) for each in ([datasets] if isinstance(datasets, str | PathLike) else datasets)]
    chosen = _choose_scans([read_dataset(folder) for folder in folders], set(hold_out))
    model = Path(output) / kind
    run = model / "run"

    with loop.process_group() as rank:
        if rank == 0:
            _claim(model, run, _signature(chosen, optimiser, budget))
            if not (run / "prepared").exists():
                _prepare(kind, chosen, budget, run)
        if distributed.is_initialized():
            distributed.barrier()
        cases = [Case.load(folder) for folder in sorted((run / "cases").iterdir())]
        torch.manual_seed(seed)
        recipe = RECIPES[kind](read_plan(run, PLANS[kind]), cases)
        progress = loop.train(recipe, run, minutes, optimiser, seed)
        if rank == 0:
            save_model(model, recipe.plan, recipe.network)
            (model / CARD).write_text(_card(kind, cases, optimiser, progress), "utf-8")
    return model


def _choose_scans(datasets: list[Dataset], hold_out: set[str]) -> Chosen:
    every = [(dataset, scan) for dataset in datasets for scan in dataset.scans]
    if unknown := hold_out - {scan.name for _, scan in every}:
        raise InputError(
            f"There is no case {', '.join(sorted(unknown))} to hold out. "
            f"Cases have names such as {every[0][1].name}."
        )
    chosen = [(dataset, scan) for dataset, scan in every if scan.name not in hold_out]
    if not chosen:
        raise InputError("Every case is held out, which leaves none to train on.")
    return chosen


def _signature(chosen: Chosen, *settings: str) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for _, scan in chosen:
        digest.update(
            repr(
                (scan.name, scan.naming.segments, scan.image.is_file() and scan.image.stat().st_size)
            ).encode()
        )
        digest.update(scan.labelmap.read_bytes())
    return digest.hexdigest()


def _claim(model: Path, run: Path, signature: str) -> None:
    """Resume only the same training, and never replace a model that came from another."""
    if model.resolve().is_relative_to(SHIPPED.resolve()):
        raise InputError("The shipped models are never overwritten. Choose another output folder.")
    stamp = run / "signature"
    if stamp.exists() and stamp.read_text() == signature:
        return
    if (model / WEIGHTS).exists() or (run / loop.CHECKPOINT).exists():
        raise InputError(
            f"{model} holds a training with other data or settings. Choose another output folder."
        )
    run.mkdir(parents=True, exist_ok=True)
    (run / "prepared").unlink(missing_ok=True)
    stamp.write_text(signature)


def _prepare(kind: str, chosen: Chosen, budget: str, run: Path) -> None:
    facts, faults = [], []
    for _, scan in tqdm(chosen, "Checking", leave=False):
        try:
            facts.append(CaseFacts.of(*scan.read()))
        except InputError as error:
            faults.append(str(error))
    if not faults and not any(each.organ_intensities.size for each in facts):
        faults.append("No case has a labelled voxel.")
    organs = chosen[0][0].organs
    if kind == "segmenter" and any(set(dataset.organs) != set(organs) for dataset, _ in chosen):
        faults.append("The data sets label different organs, and a segmenter needs the same in each.")
    report_faults("The data", faults)

    plan = make_plan(fingerprint(facts), organs, BUDGETS[budget]) if kind == "segmenter" else PLANS[kind]()
    finest = np.multiply(plan.spacing, OVERSAMPLING) if isinstance(plan, Plan) else np.array((2, 1, 1))
    shutil.rmtree(run / "cases", ignore_errors=True)
    for number, (dataset, each) in enumerate(tqdm(chosen, "Preparing", leave=False)):
        scan, labels = each.read()
        names = organs if kind == "segmenter" else dataset.organs
        case = prepare_case(
            each.name,
            scan,
            _canonical_labelmap(labels, names),
            names,
            scan.window(plan.window),
            finest,
        )
        case.save(run / "cases" / f"{number:05d}")
    write_plan(run, plan)
    (run / "prepared").touch()


def _canonical_labelmap(labels: Labels, organs: tuple[str, ...]) -> np.ndarray:
    values = {name: value for value, name in enumerate(organs, 1)} | {IGNORED: IGNORE}
    canonical = labels.grid.canonical
    regions = {name: canonical.from_source(each) for name, each in labels.present.items() if name in values}
    return paint(regions, {name: values[name] for name in regions}, canonical.shape)


def _card(kind: str, cases: list[Case], optimiser: str, progress: loop.Progress) -> str:
    return (
        f"# {kind.capitalize()}\n\n"
        "For research use only; not a medical device. The training data's terms apply.\n\n"
        f"Trained with {optimiser} for {progress.seconds / 60:.1f} minutes ({progress.steps} steps) "
        f"on {len(cases)} scans: {', '.join(case.name for case in cases)}.\n\n"
        "Its accuracy has not been measured.\n"
    )
