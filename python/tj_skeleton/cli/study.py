"""The command that compares groups."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tj_skeleton.terminal import print_table, print_warning


def _declare_option(flag: str, metavar: str, description: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=description)


def report_study(
    results: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory that `analyze` wrote.")
    ],
    samples: Annotated[
        Path | None,
        _declare_option(
            "--samples",
            "SHEET",
            "CSV or xlsx with a row for each image. Default: DIR/samples.csv, created if missing.",
        ),
    ] = None,
    worksheet: Annotated[
        str | None,
        _declare_option("--worksheet", "NAME", "The worksheet to read, if the xlsx has several."),
    ] = None,
    unit: Annotated[
        str | None,
        _declare_option(
            "--unit", "COLUMN", "What n counts, such as animal (the default), well or donor."
        ),
    ] = None,
    factors: Annotated[
        list[str] | None,
        _declare_option(
            "--factor", "COLUMN", "What is compared; give one or two. By default, group."
        ),
    ] = None,
    controls: Annotated[
        list[str] | None,
        _declare_option(
            "--control", "LEVEL", "The level that the others are compared with, for each factor."
        ),
    ] = None,
    orders: Annotated[
        list[str] | None,
        _declare_option(
            "--order", "LEVELS", "A factor's levels from lowest to highest, such as E16,E19,P0."
        ),
    ] = None,
    block: Annotated[
        str | None,
        _declare_option(
            "--block", "COLUMN", "A day, plate or litter to adjust for. Units are named within it."
        ),
    ] = None,
    paired: Annotated[
        bool,
        typer.Option("--paired", help="A name in several groups is one unit, as with fellow eyes."),
    ] = False,
    pooled: Annotated[
        list[str] | None,
        _declare_option(
            "--pool", "COLUMN", "Pool a unit's images although they differ in this column."
        ),
    ] = None,
    ignore_case: Annotated[
        bool,
        typer.Option("--ignore-case", help="Names that differ only in letter case are the same."),
    ] = False,
    primary: Annotated[
        str | None,
        _declare_option(
            "--primary",
            "MEASURE",
            "The primary outcome: a numeric column of summary.csv, or an event rate.",
        ),
    ] = None,
    scale: Annotated[
        Literal["auto", "plain", "log"],
        typer.Option(
            help="Test the plain values or their logarithms. `auto` takes logarithms if skewed."
        ),
    ] = "auto",
    exclude_unreliable: Annotated[
        bool,
        typer.Option("--exclude-unreliable", help="Omit the images whose quality is unreliable."),
    ] = False,
    blind: Annotated[
        bool,
        typer.Option(
            "--blind", help="Write only blind.html: the images, without names or results."
        ),
    ] = False,
) -> None:
    """Compare the groups of a study, and write report.html."""
    from tj_skeleton.study import formatting
    from tj_skeleton.study.design.model import ReportOptions
    from tj_skeleton.study.report.blind import BLIND_KEY_FILENAME
    from tj_skeleton.study.report.summary_text import format_comparison_name
    from tj_skeleton.study.report.writer import (
        BLIND_PAGE_FILENAME,
        REPORT_FILENAME,
        write_blind_page,
        write_report,
    )
    from tj_skeleton.study.statistics.hypothesis_tests import select_rows

    options = ReportOptions(
        unit=unit,
        factors=factors or (),
        controls=controls or (),
        orders=orders or (),
        worksheet=worksheet,
        block=block,
        paired=paired,
        pooled=pooled or (),
        ignore_case=ignore_case,
        primary=primary,
        scale=scale,
        exclude_unreliable=exclude_unreliable,
    )
    if blind:
        write_blind_page(results, samples, options)
        print(
            f"Give the reviewer {results / BLIND_PAGE_FILENAME}, "
            f"but not {results / BLIND_KEY_FILENAME}."
        )
        return
    content = write_report(results, samples, options)
    study = content.study
    for note in content.notes:
        print_warning(note)
    rows = [
        row
        | {
            "comparison": format_comparison_name(study.design, row),
            "p_adjusted": formatting.format_p_value(row["p_adjusted"]),
        }
        | {
            column: formatting.format_number(row[column])
            for column in ("difference", "ci_low", "ci_high")
        }
        for row in select_rows(content.tests.comparisons, [study.primary, *study.parts])
    ]
    if not (study.has_long_time_factor or all(row["note"] for row in rows)):
        columns = ("n_group", "n_control", "difference", "ci_low", "ci_high", "p_adjusted")
        print_table(rows, ["metric", "comparison", *columns])
    print(*content.findings, *content.quality_paragraphs, sep="\n", flush=True)
    for warning in content.warnings:
        print_warning(f"Warning: {warning}")
    print(f"Open {results / REPORT_FILENAME}")
