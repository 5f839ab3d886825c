"""What labelling a scan is worth: how unsure the model is, and how unlike the labelled scans it is."""

from contextlib import suppress

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from proxyseg.lib.api.models import Models, SiteModels
from proxyseg.lib.errors import InputError
from proxyseg.lib.imaging.body import find_body
from proxyseg.lib.imaging.resample import resample
from proxyseg.lib.imaging.volume import MODALITIES, SOFT_TISSUE, Volume
from proxyseg.lib.learning.jobs import SCORING, Jobs
from proxyseg.lib.methods.auto.predict import doubt
from proxyseg.lib.workspace.database import Workspace
from proxyseg.lib.workspace.studies import Studies

MOST_SCANS = 100


def run_scoring(studies: Studies, site: SiteModels, number: int, request: dict) -> None:
    """Labelled scans come first, as the others are measured against them. Then come those never scored."""
    db, models = studies.db, site.current()
    segmenters = " ".join(models.nearest("segmenter", modality).version for modality in MODALITIES)
    waiting = db.all(
        """SELECT id, labelled FROM scans LEFT JOIN scores ON scan = id WHERE state = 'listed'
        AND (scan IS NULL OR scores.stamp IS NOT scans.stamp OR (models != ? AND NOT labelled))
        ORDER BY labelled DESC, scan IS NOT NULL, shuffle LIMIT ?""",
        segmenters,
        MOST_SCANS,
    )
    for scan_id, labelled in waiting:
        with suppress(InputError):
            _, scan = studies.open(scan_id)
            uncertainty = None if labelled else _uncertainty(scan, models)
            stamp, looks = studies.catalogue.get(scan_id)["stamp"], describe(scan).tobytes()
            with db.transaction():
                db.run("REPLACE INTO scores VALUES (?, ?, ?, ?)", scan_id, stamp, segmenters, looks)
                db.run("UPDATE scans SET uncertainty = ? WHERE id = ?", uncertainty, scan_id)
    rank(db)
    Jobs(db, SCORING).say(number, f"Scored {len(waiting)} scans.")


def describe(scan: Volume) -> np.ndarray:
    """Contrast phase and noise show in the histogram, build in the size, and anatomy in a thumbnail."""
    window = scan.window(SOFT_TISSUE)
    body = find_body(scan, window).lattice
    image = resample(scan.canonical, scan.lattice, coarse := body.respaced(np.full(3, 5.0)), window).numpy()
    histogram = np.histogram(image[image > 0.05], 20, (0, 1))[0]
    thumbnail = resample(image, coarse, body.respaced(body.extent / (4, 6, 6))).numpy()
    parts = (np.sqrt(histogram / max(1, histogram.sum())), np.log(body.extent), thumbnail.ravel() / 2)
    return np.concatenate(parts).astype("<f4")


def rank(db: Workspace) -> None:
    rows = db.all(
        "SELECT id, labelled, uncertainty, looks FROM scores JOIN scans ON id = scan WHERE state = 'listed'"
    )
    if not (queue := [row for row in rows if not row["labelled"]]):
        return
    ours, theirs = (
        np.array([np.frombuffer(row["looks"], "<f4") for row in rows if row["labelled"] == side])
        for side in (0, 1)
    )
    novelty = cdist(ours, theirs if len(theirs) else ours.mean(0)[None]).min(1)
    usefulness = (rankdata(novelty) + rankdata([row["uncertainty"] or 0 for row in queue])) / (2 * len(queue))
    with db.transaction():
        for row, *scores in zip(queue, novelty.tolist(), usefulness.tolist(), strict=True):
            db.run("UPDATE scans SET novelty = ?, usefulness = ? WHERE id = ?", *scores, row["id"])


def _uncertainty(scan: Volume, models: Models) -> float:
    model = models.find("segmenter", scan.modality)
    return doubt(scan, model) if model else 1.0
