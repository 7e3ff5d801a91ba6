"""Loading a `Study` from a results directory and its sample sheet."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tj_skeleton.errors import InputError
from tj_skeleton.io.spreadsheets import normalize_column_name
from tj_skeleton.io.tables import write_rows
from tj_skeleton.measures.columns import HEADLINE_MEASURES, POOLED_COLUMNS
from tj_skeleton.output.tiff import read_tiff
from tj_skeleton.preprocessing.stack_validation import CONSTANT_IMAGE_MESSAGE, is_constant_image
from tj_skeleton.results.failures import read_failures
from tj_skeleton.results.run_metadata import (
    ZONES_KEY,
    get_stored_ratios,
    list_pooling_warnings,
    read_all_run_metadata,
    reject_ambiguous_replacements,
)
from tj_skeleton.study.design.events import EVENT_COLUMNS
from tj_skeleton.study.design.model import ReportOptions, Row
from tj_skeleton.study.design.movies import (
    get_movie_names,
    get_time_point,
    load_events,
    reject_split_movies,
)
from tj_skeleton.study.design.parsing import parse_design
from tj_skeleton.study.design.sample_sheet import (
    REGION,
    ZONE,
    ImageReference,
    SampleSheet,
    list_template_columns,
    read_sample_sheet,
)
from tj_skeleton.study.design.spelling import unify_spellings
from tj_skeleton.study.design.study import Study, StudyImage
from tj_skeleton.study.design.zones import split_by_zone
from tj_skeleton.study.formatting import (
    find_summary_column,
    format_list,
    format_title,
    get_metric_stem,
)
from tj_skeleton.tracing.edits import REVIEW_KINDS, get_edits_path, load_edits

_Failures = Sequence[Mapping[str, str]]  # the rows of `failures.csv`

_DEFAULT_SHEET_FILENAME = "samples.csv"
_FALLBACK_PRIMARY_METRIC = "break_fraction"  # present in every result format
_ORIENTATION_METRIC = "mean_orientation_deg"


def load_study(results_directory: Path, sheet_path: Path | None, options: ReportOptions) -> Study:
    """Join the stored results with the sample sheet, by default `samples.csv` in their directory.

    If the sample sheet does not exist, write a template and raise `InputError`.
    """
    runs, failures = _read_current_runs(results_directory)
    sheet_path = sheet_path or results_directory / _DEFAULT_SHEET_FILENAME
    _require_sample_sheet(sheet_path, runs, options)
    image_sheet = _match_sample_sheet(sheet_path, runs, failures, options)
    reject_ambiguous_replacements(runs, image_sheet.rows_by_image)
    _require_applied_edits(results_directory, {n: runs[n] for n in image_sheet.rows_by_image})
    sheet, metadata, zone_exclusions = (
        split_by_zone(image_sheet, runs) if image_sheet.needs_zones else (image_sheet, runs, [])
    )
    sheet, spelling_notes = unify_spellings(sheet, ignore_case=options.ignore_case)
    movies = get_movie_names(runs)
    movies = {name: movies[key] for name in metadata if (key := name.partition("/")[0]) in movies}
    reject_split_movies(sheet, movies)
    is_event_primary = (
        find_summary_column(normalize_column_name(options.primary or "")) in EVENT_COLUMNS
    )
    if is_event_primary:
        sheet = _pool_time_points(sheet, options.primary)
    design, design_notes = parse_design(sheet, options)
    # Events are not assigned to zones.
    events, event_warnings = load_events(
        results_directory, runs, () if sheet.needs_zones else movies
    )
    images = [
        StudyImage(
            name=name,
            unit=sheet.get_unit(row),
            group=tuple(row[factor] for factor in sheet.factors),
            region="" if REGION in sheet.columns else row.get(REGION, ""),
            metadata=metadata[name],
            summary={k: math.nan if v is None else v for k, v in metadata[name]["summary"].items()},
            ratios=get_stored_ratios(metadata[name]),
            movie=movies.get(name, ""),
            time_point=get_time_point(metadata[name]) or 1,
            events=events.get(name),
        )
        for name, row in sheet.rows_by_image.items()
    ]
    metrics, metric_notes = _select_metrics(images)
    event_metrics = _select_event_metrics(images)
    time_factor = next((f for f in design.factors if f.name == sheet.time_column), None)
    metrics += [] if time_factor else event_metrics
    primary, primary_notes = _resolve_primary_metric(options.primary, metrics, images)
    if primary == _ORIENTATION_METRIC:
        primary_notes.append(_unwrap_orientations(images))
    # --primary can select pixel units or frames, or a column that is otherwise not compared.
    variants = dict.fromkeys(_get_unit_variants(primary), primary)
    study = Study(
        results_directory=results_directory,
        design=design,
        images=images,
        metrics=list(dict.fromkeys(variants.get(m, m) for m in (*metrics, primary))),
        event_metrics=[variants.get(metric, metric) for metric in event_metrics],
        time_factor=time_factor,
        track_warnings=event_warnings if events else (),
        primary=primary,
        exclusions=_list_exclusions(images, primary, image_sheet, runs, failures) + zone_exclusions,
        notes=[
            *primary_notes,
            *metric_notes,
            *([] if events else event_warnings),
            *spelling_notes,
            *design_notes,
            *_describe_unused_zones(images, sheet),
            *list_pooling_warnings({image.result_name: image.metadata for image in images}),
        ],
    )
    if options.exclude_unreliable and study.unreliable_results:
        study = _exclude_unreliable(study)
    if is_event_primary:  # a frame is captioned and selected by the value of its movie
        for frames in study.movies.values():
            value = study.pool_images(frames)[primary]
            for frame in frames:
                frame.summary[primary] = value
    return study


def load_runs(
    results_directory: Path, sheet_path: Path | None, options: ReportOptions
) -> dict[str, Row]:
    """Return the run metadata by result name: of the images in `sheet_path`, or of all if it is None."""
    runs, failures = _read_current_runs(results_directory)
    if sheet_path is None:
        return runs
    sheet = _match_sample_sheet(sheet_path, runs, failures, options)
    return {name: runs[name] for name in sheet.rows_by_image}


def _exclude_unreliable(study: Study) -> Study:
    reduced, overall = study.exclude_unreliable(), study.without_time_factor
    if not reduced.images:
        raise InputError("Every image is unreliable. Omit --exclude-unreliable to see the reasons.")
    counts = (
        f"{count} of {len(images)} in {overall.design.format_group(group)}"
        for group, images in overall.images_by_group.items()
        if (count := sum(image.is_unreliable for image in images))
    )
    sentence = (
        f"Images that were automatically rated unreliable were excluded ({'; '.join(counts)}): "
        f"{format_list(study.unreliable_results)}."
    )
    return replace(reduced, exclusions=[*study.exclusions, sentence])


def _read_current_runs(results_directory: Path) -> tuple[dict[str, Row], _Failures]:
    """Return the run metadata by result name, and the failures.

    A result is stale, and omitted, if its field of view or its whole file has failed since.
    The result of a constant frame counts as a failure.
    """
    failures = read_failures(results_directory)
    failed_fields = {(failure["image"], failure["path"]) for failure in failures}
    failed_files = {failure["path"] for failure in failures if not failure["field"]}
    runs = {
        name: run
        for name, run in read_all_run_metadata(results_directory).items()
        if (name, run["source"]["path"]) not in failed_fields
        and run["source"]["path"] not in failed_files
    }
    if not runs:
        raise InputError(
            f"{results_directory} contains no results. Give the output directory of `tj-skeleton analyze`."
        )
    for name, run in list(runs.items()):
        if _is_constant_frame(results_directory / name, run):
            del runs[name]
            path = run["source"]["path"] or ""
            failures.append({"image": name, "path": path, "reason": CONSTANT_IMAGE_MESSAGE})
    if not runs:
        raise InputError(
            f"Every image in {results_directory} is a constant frame. Check the acquisition."
        )
    return runs, failures


def _is_constant_frame(result_directory: Path, run: Row) -> bool:
    """Return whether the stored projection is constant. Up to 0.3.1, that read as total loss."""
    if run["summary"].get("coverage"):  # some border is stained
        return False
    try:
        return is_constant_image(read_tiff(result_directory / "overlay.tif").iter_bands())
    except Exception:  # the TIFF reader raises arbitrary types for a missing or corrupt file
        return False


def _match_sample_sheet(
    sheet_path: Path, runs: Mapping[str, Row], failures: _Failures, options: ReportOptions
) -> SampleSheet:
    movies = get_movie_names(runs)
    images = [
        ImageReference(
            name,
            run["source"]["path"] and Path(run["source"]["path"]),
            get_time_point(run) or 1,
            movie=movies.get(name, ""),
        )
        for name, run in runs.items()
    ]
    images += [ImageReference(f["image"], Path(f["path"]), has_failed=True) for f in failures]
    sheet = read_sample_sheet(sheet_path, images, options)
    if not sheet.rows_by_image:
        raise InputError(
            f"No image in {sheet_path.name} has results. "
            f"Use the names in summary.csv, such as {next(iter(runs))}."
        )
    return sheet


def _require_applied_edits(results_directory: Path, runs: Mapping[str, Row]) -> None:
    """Reject results that are older than their edits.

    Fiji saves each edit immediately, and may be terminated before it saves the updated result.
    """

    def remove_reviews(edits: Iterable[Row]) -> list[Row]:
        return [edit for edit in edits if edit["kind"] not in REVIEW_KINDS]

    def read_edits(name: str) -> list[Row]:
        edits = load_edits(get_edits_path(results_directory, name))
        return [edit.to_json() for edit in edits.items] if edits else []

    stale_names = [
        name
        for name, run in runs.items()
        if remove_reviews(read_edits(name)) != remove_reviews(run.get("edits", ()))
    ]
    if stale_names:
        raise InputError(
            f"The corrections to {format_list(stale_names, 4)} have changed since the results were "
            "saved. Run `tj-skeleton analyze` on those images again, or open them in Fiji."
        )


def _require_sample_sheet(path: Path, runs: Mapping[str, Row], options: ReportOptions) -> None:
    if path.exists():
        return
    template_path = path.with_suffix(".csv")
    if template_path.exists():
        raise InputError(f"There is no {path}. Give --samples {template_path}, or another sheet.")
    movies = get_movie_names(runs)
    columns = list_template_columns(options, has_time_points=bool(movies))
    rows = [{"image": name} for name in dict.fromkeys(movies.get(name, name) for name in runs)]
    write_rows(template_path, rows, list(dict.fromkeys([*columns, REGION])))
    raise InputError(
        f"There was no sample sheet, so the template {template_path} was written. "
        f"Fill in {format_list(columns[1:])}, then run this command again with it."
    )


def _get_unit_variants(metric: str) -> tuple[str, ...]:
    """Return the names of `metric` in pixel and in metric units, or its only name."""
    return column.names if (column := find_summary_column(metric)) else (metric,)


def _list_images_without(stem: str, images: Sequence[StudyImage]) -> list[str]:
    """Return the images whose results lack the metric `stem`, as opposed to having it undefined."""
    column = find_summary_column(stem)
    if column in EVENT_COLUMNS:
        return [image.name for image in images if not image.events]
    if column and not column.denominator and column.unit != "text":
        return [image.name for image in images if column.names[0] not in image.summary]
    return [image.name for image in images if stem not in image.ratios.by_stem]


def _pool_time_points(sheet: SampleSheet, primary: str | None) -> SampleSheet:
    if sheet.time_column in sheet.factors:
        raise InputError(
            f"{primary} is measured over whole movies. Leave out --factor {sheet.time_column}."
        )
    return replace(sheet, pooled=(*sheet.pooled, sheet.time_column))


def _select_event_metrics(images: Sequence[StudyImage]) -> list[str]:
    """Return the event metrics, in hours and seconds if every tracked movie has times."""
    intervals_s = [image.events.interval.seconds for image in images if image.events]
    name_index = -1 if all(map(math.isfinite, intervals_s)) else 0
    return [column.names[name_index] for column in EVENT_COLUMNS] if intervals_s else []


def _unwrap_orientations(images: Sequence[StudyImage]) -> str:
    """Move each orientation to within 90 degrees of their axial mean, and return a note on it."""
    angles = np.radians([image.summary[_ORIENTATION_METRIC] for image in images])
    lowest = round(np.degrees(np.angle(np.nansum(np.exp(2j * angles)))) / 2) % 180 - 90
    for image in images:
        image.summary[_ORIENTATION_METRIC] = (
            image.summary[_ORIENTATION_METRIC] - lowest
        ) % 180 + lowest
    return (
        f"Orientations repeat every 180 degrees, and are given from {lowest} to {lowest + 180}. "
        "The tests are valid only if they cluster within that range."
    )


def _select_metrics(images: Sequence[StudyImage]) -> tuple[list[str], list[str]]:
    """Return the metrics that every image has, and a note on those that only some have."""
    present = dict.fromkeys(stem for image in images for stem in image.ratios.by_stem)
    stems = dict.fromkeys(
        [*(column.stem for column in POOLED_COLUMNS if column.stem in present), *present]
    )
    missing = {stem: names for stem in stems if (names := _list_images_without(stem, images))}
    name_index = -1 if any(image.ratios.pixel_size_um for image in images) else 0
    metrics = [_get_unit_variants(stem)[name_index] for stem in stems if stem not in missing]
    incomplete_images = dict.fromkeys(name for names in missing.values() for name in names)
    note = (
        f"Not compared, as they were not measured in {format_list(incomplete_images, 4)}: "
        f"{format_list(missing, 4)}."
    )
    return metrics, [note] if missing else []


def _resolve_primary_metric(
    requested: str | None, metrics: Sequence[str], images: Sequence[StudyImage]
) -> tuple[str, list[str]]:
    """Return the primary metric's column name, and a note if the default was unavailable."""
    name = normalize_column_name(requested or HEADLINE_MEASURES[0])
    stem = get_metric_stem(name)
    missing = _list_images_without(stem, images)
    if missing and not requested:
        return _FALLBACK_PRIMARY_METRIC, [
            f"The primary measure is {_FALLBACK_PRIMARY_METRIC}, because an earlier version produced "
            f"{len(missing)} of the results, and they have no {stem}: {format_list(missing, 4)}. "
            "Analyse them again to get it."
        ]
    if len(missing) == len(images):
        raise InputError(
            f"These results have no measure {requested!r}. Give --primary one of: "
            f"{', '.join(metrics)}, or another numeric column of summary.csv."
        )
    if missing:
        raise InputError(
            f"{name} was not measured in {format_list(missing, 4)}. Analyse all the images with "
            "the same options, or give another --primary."
        )
    column_names = _get_unit_variants(stem)
    is_event = find_summary_column(stem) in EVENT_COLUMNS
    is_calibrated = any(image.ratios.pixel_size_um for image in images)
    has_units = column_names[-1] in metrics if is_event else is_calibrated
    default_name = column_names[-1 if has_units else 0]
    if name == column_names[-1] != default_name:
        raise InputError(
            f"Some movies have no times, so {name} is empty. Give --primary {default_name}."
            if is_event
            else f"No image has a pixel size, so {name} is empty. Give --primary {default_name}, "
            "or analyse with --pixel-size."
        )
    return name if name in column_names else default_name, []


def _describe_unused_zones(images: Sequence[StudyImage], sheet: SampleSheet) -> list[str]:
    if ZONE in sheet.factors or not all(image.metadata.get(ZONES_KEY) for image in images):
        return []
    flags = f"--factor {sheet.factors[0]} --factor {ZONE}"
    return [f"Whole images are compared. To compare their zones, give {flags}."]


def _describe_failure(failure: Mapping[str, str]) -> str:
    cause = failure["reason"].partition(". ")[0].rstrip(".")  # the remedy follows it
    return f"{failure['image']} was excluded because its analysis failed ({cause})."


def _list_exclusions(
    images: Sequence[StudyImage],
    primary: str,
    sheet: SampleSheet,
    runs: Mapping[str, Row],
    failures: _Failures,
) -> list[str]:
    uncalibrated = [image.name for image in images if not image.ratios.pixel_size_um]
    names_by_reason = {
        "Images in the sample sheet that have no results were excluded": sheet.unmatched_names,
        "Images that the sample sheet does not list were excluded": [
            name for name in runs if name not in sheet.rows_by_image
        ],
        f"Images with no value for {format_title(primary).lower()} were excluded from it": [
            image.name for image in images if math.isnan(image.summary.get(primary, 0))
        ],
        "Images without a pixel size were excluded from the measures in metric units": (
            uncalibrated if len(uncalibrated) < len(images) else []
        ),
    }
    return [
        *map(_describe_failure, failures),
        *(f"{reason}: {', '.join(names)}." for reason, names in names_by_reason.items() if names),
    ]
