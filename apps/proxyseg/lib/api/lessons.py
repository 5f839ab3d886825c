"""What a labelled scan teaches, whether it lies in a data set or was submitted."""

from proxyseg.lib.imaging.files.dataset import IGNORED, Dataset, LabelledScan
from proxyseg.lib.imaging.region import EMPTY
from proxyseg.lib.methods.prepare import Lesson, Taught
from proxyseg.lib.workspace.studies import Studies
from proxyseg.lib.workspace.submitted import Submitted, SubmittedCase

# An organ that still equals the prediction may never have been looked at.
UNTOUCHED_TRUST = 0.3


def dataset_lesson(dataset: Dataset, case: LabelledScan) -> Lesson:
    scan, labels = case.read()
    regions = labels.upright().regions
    # A labelmap vouches for every organ of its data set, but a click only for its own.
    known = regions if case.has_only_clicks else dataset.organs
    return Lesson(
        case.name,
        scan,
        {name: Taught(regions.get(name, EMPTY)) for name in known},
        regions.get(IGNORED, EMPTY),
    )


def submitted_lesson(studies: Studies, case: SubmittedCase) -> Lesson:
    """An organ that was submitted empty is unknown: clients send every segment, drawn or not."""
    scan, joined = Submitted(studies).read(case.scan, case.version)
    organs = {
        name: Taught(
            each.region,
            1 if each.touched else UNTOUCHED_TRUST,
            case.organs[name].partly,
            each.clicks[0] if each.clicks else None,
            each.corrected,
            each.drawn,
        )
        for name, each in joined.items()
        if name in case.organs
    }
    return Lesson(case.scan, scan, organs)
