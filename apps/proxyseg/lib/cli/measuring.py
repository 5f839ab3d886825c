"""Commands that turn labels into numbers."""

import json
import sys
from argparse import ArgumentParser
from typing import Any

import proxyseg
from proxyseg.lib.cli.arguments import Verbs, add_image, add_models, add_names, verb
from proxyseg.lib.cli.table import print_table


def register(verbs: Verbs) -> None:
    measure = verb(verbs, "measure", _measure, "measure each organ's volume, shape and intensities")
    add_image(measure)
    measure.add_argument("labels", nargs="?", metavar="LABELS", help="default: segment the scan first")
    add_models(measure)

    compare = verb(verbs, "compare", _compare, "score predicted labels against true ones")
    compare.add_argument("predicted", metavar="PREDICTED", help="a label file, or a folder of them")
    compare.add_argument("truth", metavar="TRUTH", help="likewise, with the same case names")
    compare.add_argument(
        "--images", "--image", metavar="PATH", help="the scan or scans, for intensity features and overlays"
    )
    compare.add_argument("--organs", nargs="+", metavar="NAME", help="default: all that the truth labels")
    compare.add_argument(
        "--truth-labels",
        dest="truth_names",
        metavar="NAMES",
        help="as --labels, where the truth numbers differently",
    )
    compare.add_argument(
        "--tolerance-mm", type=float, default=2.0, metavar="MM", help="of surface Dice (default: %(default)s)"
    )
    for parser in (measure, compare):
        add_names(parser)
        parser.add_argument(
            "--json", dest="as_json", action="store_true", help="print JSON in place of tables"
        )
        parser.add_argument("--csv", metavar="FILE", help="also write a table")
        parser.add_argument("--report", metavar="FILE", help="also write an HTML report")
        _add_bins(parser)

    cohort = verb(verbs, "cohort", _cohort, "segment and measure many scans; the same command again resumes")
    cohort.add_argument(
        "scans", metavar="FOLDER_OR_CSV", help="a folder of scans, or a list with a column `path`"
    )
    cohort.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="the folder for labels and tables"
    )
    cohort.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler (default: this machine's cores)"
    )
    cohort.add_argument("--format", default="nifti", help="of the labels (default: %(default)s)")
    add_models(cohort)
    _add_bins(cohort)


def _add_bins(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bin-width",
        type=float,
        metavar="WIDTH",
        help="for uniformity and entropy (default: 25 HU on CT, 32 bins otherwise)",
    )


def _measure(as_json: bool, **options: Any) -> None:
    from proxyseg.lib.measure import tables

    measured = proxyseg.measure(**options)
    if as_json:
        print(json.dumps(measured, indent=2))
    elif measured:
        print_table(tables.features_table(measured))
        print(tables.UNRELIABLE_NOTE)
        print_table(tables.liver_to_spleen_table(measured))
    else:
        print("There is no organ to measure.")


def _compare(as_json: bool, **options: Any) -> None:
    from proxyseg.lib.measure import tables

    comparison = proxyseg.compare(**options)
    for name, why in comparison.skipped.items():
        print(f"Not compared: {name}: {why}", file=sys.stderr)
    if as_json:
        print(json.dumps(comparison.as_dict(), indent=2))
        return
    print_table(tables.metrics_table(comparison.means))
    if extra := sorted({organ for case in comparison.cases.values() for organ in case.not_scored}):
        print_table([[f"Not scored, since the truth does not label them: {', '.join(extra)}"]])
    if agreement := tables.agreement_table(comparison):
        print()
        print_table(agreement)
        print(tables.UNRELIABLE_NOTE)


def _cohort(**options: Any) -> int:
    """Some failures are to be expected among many scans; only a run without any result fails."""
    result = proxyseg.cohort(**options)
    print_table([("failed", name, cause) for name, cause in result.failures.items()])
    print(
        f"{result.measured} measured ({result.reused} of them earlier), {result.flagged} to check, "
        f"{len(result.failures)} failed. The table is {result.table}"
    )
    return 0 if result.measured else 1
