"""Training a model from data sets in nnU-Net's raw layout."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import distributed
from tqdm import tqdm

from proxyseg.lib.api.files import StrPath
from proxyseg.lib.api.kinds import KINDS
from proxyseg.lib.api.lessons import dataset_lesson
from proxyseg.lib.api.models import SHIPPED
from proxyseg.lib.engine import loop
from proxyseg.lib.engine.cases import Case
from proxyseg.lib.engine.models import CARD, WEIGHTS, Planned, inherit, read_plan, save_model, write_plan
from proxyseg.lib.engine.optimisers import OPTIMISERS
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.files.dataset import Dataset, LabelledScan, read_dataset, report_faults
from proxyseg.lib.imaging.organs import find_name
from proxyseg.lib.methods.auto.fingerprint import CaseFacts, fingerprint
from proxyseg.lib.methods.auto.plan import BUDGETS, make_plan
from proxyseg.lib.methods.prepare import Lesson, prepare_case

UNMEASURED = "Its accuracy has not been measured."
Chosen = list[tuple[Dataset, LabelledScan]]


def train(
    kind: str,
    datasets: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    minutes: float = 60,
    hold_out: Iterable[str] = (),
    organs: Sequence[str] = (),
    optimiser: str = "muon",
    budget: str = "cpu",
    seed: int = 0,
) -> Path:
    """Train a model of that kind into `output`/`kind`, and return that folder.

    The same call again resumes. `minutes` counts all the training so far. `organs` limits
    what is learned; by default it is all that the data sets label.
    """
    for what, given, choices in (
        ("model", kind, KINDS),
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
            _claim(model, run, _signature(chosen, optimiser, budget, *organs))
            if not (run / "prepared").exists():
                _prepare(kind, chosen, _choose_organs(chosen, organs), budget, run)
        if distributed.is_initialized():
            distributed.barrier()
        fit(kind, run, model if rank == 0 else None, minutes, optimiser, seed)
    return model


def store_case(
    kind: str, plan: Planned, lesson: Lesson, organs: tuple[str, ...], run: Path, number: int
) -> None:
    lesson = lesson.as_clicks() if KINDS[kind].learns_from_clicks else lesson
    prepare_case(lesson, organs, plan.window, plan.case_mm).save(run / "cases" / f"{number:05d}")


def fit(
    kind: str,
    run: Path,
    model: Path | None,
    minutes: float,
    optimiser: str = "muon",
    seed: int = 0,
    parent: Path | None = None,
    pace: float = 1,
    report: Callable[[loop.Progress], object] | None = None,
) -> None:
    """Train on the plan and cases in `run`, from the `parent` model if there is one, and save as `model`."""
    cases = [Case.load(folder) for folder in sorted((run / "cases").iterdir())]
    torch.manual_seed(seed)
    recipe = KINDS[kind].recipe(read_plan(run, KINDS[kind].plan), cases)
    if parent:
        inherit(recipe.network, parent)
        if hasattr(recipe, "remember"):
            recipe.remember(parent)
    progress = loop.train(recipe, run, minutes, optimiser, seed, pace, report)
    if model:
        save_model(model, recipe.plan, recipe.network)
        (model / CARD).write_text(_card(kind, cases, optimiser, progress), "utf-8")


def _choose_organs(chosen: Chosen, wanted: Sequence[str]) -> tuple[str, ...]:
    labelled = dict.fromkeys(organ for dataset, _ in chosen for organ in dataset.organs)
    found = {name: find_name(name, labelled) for name in wanted}
    if missing := [name for name, match in found.items() if not match]:
        raise InputError(f"The data sets do not label {', '.join(missing)}. They have {', '.join(labelled)}.")
    return tuple(name for name in labelled if not wanted or name in found.values())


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


def _prepare(kind: str, chosen: Chosen, organs: tuple[str, ...], budget: str, run: Path) -> None:
    facts, faults = [], []
    for _, scan in tqdm(chosen, "Checking", leave=False):
        if scan.has_only_clicks and not KINDS[kind].learns_from_clicks:
            faults.append(f"{scan.name}: it has only clicks, from which only a locator learns.")
        try:
            facts.append(CaseFacts.of(*scan.read()))
        except InputError as error:
            faults.append(str(error))
    if not faults and not any(each.organ_intensities.size for each in facts):
        faults.append("No case has a labelled voxel.")
    modalities = sorted({each.modality for each in facts})
    if KINDS[kind].knows_organs and len(modalities) > 1:
        faults.append(f"The scans mix {' and '.join(modalities)}. A {kind} learns one modality.")
    report_faults("The data", faults)

    if kind == "segmenter":
        plan = make_plan(fingerprint(facts), organs, BUDGETS[budget])
    else:
        plan = KINDS[kind].plan(organs, modalities[0]) if KINDS[kind].knows_organs else KINDS[kind].plan()
    shutil.rmtree(run / "cases", ignore_errors=True)
    for number, (dataset, scan) in enumerate(tqdm(chosen, "Preparing", leave=False)):
        store_case(kind, plan, dataset_lesson(dataset, scan), organs, run, number)
    write_plan(run, plan)
    (run / "prepared").touch()


def _card(kind: str, cases: list[Case], optimiser: str, progress: loop.Progress) -> str:
    return (
        f"# {kind.capitalize()}\n\n"
        "For research use only; not a medical device. The training data's terms apply.\n\n"
        f"Trained with {optimiser} for {progress.seconds / 60:.1f} minutes ({progress.steps} steps) "
        f"on {len(cases)} scans: {', '.join(case.name for case in cases)}.\n\n"
        f"{UNMEASURED}\n"
    )
