"""Rendering `report.html` and `blind.html`, which are self-contained."""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np

from tj_skeleton.measures.regions import REGION_KINDS
from tj_skeleton.output.palette import COLOURS, FILL_OPACITY, LEGEND_LABELS
from tj_skeleton.study import formatting
from tj_skeleton.study.design.events import EVENT_COUNTS
from tj_skeleton.study.design.model import Row
from tj_skeleton.study.design.study import INTERVAL_COLUMNS, Study, StudyImage
from tj_skeleton.study.formatting import QUALITY_LABELS, format_quantity, format_range, format_title
from tj_skeleton.study.report.blind import BlindReview
from tj_skeleton.study.report.content import THRESHOLD_METRIC, ReportContent
from tj_skeleton.study.report.methods_text import format_study_size
from tj_skeleton.study.report.plots import TIME_COURSE_SUFFIX
from tj_skeleton.study.report.summary_text import format_comparison_name, format_term_name
from tj_skeleton.study.report.thumbnails import (
    OVERLAY_KINDS,
    SVG_UNITS_PER_PX,
    THUMBNAIL_KINDS,
    EmbeddedImage,
    embed_images,
)
from tj_skeleton.study.statistics.confounders import format_setting, list_quality_ratings
from tj_skeleton.study.statistics.hypothesis_tests import find_significant_metrics, select_rows

_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def render_report(content: ReportContent, plots: Mapping[str, str]) -> str:
    """Return the HTML of the report. `plots` has an SVG document for each metric."""
    study = content.study
    representatives = list(dict.fromkeys(i.result_name for i in _select_representatives(study)))
    displayed = {name: study.images_by_result[name] for name in study.displayed_results}
    runs = {name: images[0].metadata for name, images in displayed.items()}
    embedded = embed_images(study.results_directory, runs, large_thumbnail_names=representatives)
    cards = {
        name: _build_card(index, name, embedded[name])
        | {
            "captions": [_format_sample(study, images[0]), _format_metrics(study, images)],
            "quality": images[0].quality,
            "quality_text": _format_quality(images[0]),
            "preview_url": f"{quote(name, errors='replace')}/preview.png",
        }
        for index, (name, images) in enumerate(displayed.items())
    }
    return _render_template(
        "report.html.jinja",
        content=content,
        study=study,
        design=study.design,
        plots=plots,
        time_course_suffix=TIME_COURSE_SUFFIX,
        event_counts=_count_events(study.without_time_factor),
        formatting=formatting,
        format_comparison_name=format_comparison_name,
        format_term_name=format_term_name,
        select_rows=select_rows,
        thumbnail_kinds=THUMBNAIL_KINDS,
        significant_metrics=find_significant_metrics(content.tests, study.other_metrics),
        study_size=format_study_size(study),
        threshold_metric=THRESHOLD_METRIC,
        break_threshold=format_setting("break threshold", study.images),
        cards=list(cards.values()),
        representative_cards=[cards[name] for name in representatives],
        cards_by_quality=[
            cards[name] for name in sorted(cards, key=lambda n: displayed[n][0].quality_rank)
        ],
        ratings_by_group=list_quality_ratings(study),
    )


def render_blind_page(results_directory: Path, runs: Mapping[str, Row], review: BlindReview) -> str:
    """Return the HTML of the blind review. The template receives no names, groups, metrics or ratings."""
    embedded = embed_images(results_directory, runs, annotate_thumbnails=False)
    numbers = review.numbers
    cards = [
        _build_card(index, f"Image {numbers[name]}", embedded[name])
        for index, name in enumerate(sorted(runs, key=numbers.__getitem__))
    ]
    return _render_template("blind.html.jinja", cards=cards, review_id=review.review_id)


def _render_template(template_name: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "number": formatting.format_number,
        "p_value": formatting.format_p_value,
    }
    style, script = (
        (_TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    return environment.get_template(template_name).render(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        legend=[(k, LEGEND_LABELS.get(k, k), "#" + bytes(COLOURS[k]).hex()) for k in OVERLAY_KINDS],
        region_kinds=REGION_KINDS,
        fill_opacity=f"{FILL_OPACITY:.0%}",
        **context,
    )


def _build_card(index: int, name: str, image: EmbeddedImage | None) -> Row:
    """Return a gallery entry. `showImage` in page.js reads its `view`."""
    card: Row = {"index": index, "name": name, "captions": []}
    card |= dict.fromkeys(("quality", "quality_text", "preview_url"), "")
    if image is None:
        return card | {"thumbnail_url": "", "view": None}
    notes = []
    if image.scale < 1:
        notes.append(f"Downsampled to {image.scale:.0%} to limit the file size.")
    if not image.has_borders:
        notes.append("Stained borders are not outlined.")
    view = {
        "url": image.url,
        "width": image.width_px * SVG_UNITS_PER_PX,
        "height": image.height_px * SVG_UNITS_PER_PX,
        "physicalWidth": image.physical_width,
        "lengthUnit": image.length_unit,
        "paths": list(image.svg_paths.items()),
        "note": " ".join(notes),
    }
    return card | {"thumbnail_url": image.thumbnail_url, "view": view}


def _count_events(study: Study) -> dict[str, list[float]]:
    """Return the totals of `EVENT_COUNTS` by group name, or nothing if no movie was tracked."""
    return {
        study.design.format_group(group): [
            sum(sample.values[name] for sample in study.samples if sample.group == group)
            for name in EVENT_COUNTS.values()
        ]
        for group in study.groups
        if study.event_metrics
    }


def _format_sample(study: Study, image: StudyImage) -> str:
    group = study.design.format_group(image.group)
    if image.zone:
        group = ", ".join(level for level in image.group if level != image.zone)
    return " · ".join(filter(None, [study.design.format_unit(image.unit), group]))


def _format_metrics(study: Study, images: Sequence[StudyImage]) -> str:
    """Return the caption of one result. `images` is the whole image, or each of its zones."""
    primary, summary = study.primary, images[0].summary
    if images[0].zone:
        values = (f"{format_quantity(i.summary[primary], primary)} at {i.zone}" for i in images)
        return f"{format_title(primary).lower()} {', '.join(values)}"
    texts = {
        metric: f"{format_title(metric).lower()} {format_quantity(summary[metric], metric)}"
        for metric in (primary, *study.parts, "ungraded_fraction", "cell_free_fraction")
    }
    interval = [summary.get(column, math.nan) for column in INTERVAL_COLUMNS]
    if "border_loss" in texts and math.isfinite(sum(interval)):
        texts["border_loss"] += f" (90% interval {format_range(interval)})"
    return ", ".join(texts.values())


def _format_quality(image: StudyImage) -> str:
    reason = image.metadata["summary"].get("quality_reason")
    return QUALITY_LABELS[image.quality].capitalize() + (f": {reason}" if reason else "")


def _select_representatives(study: Study) -> list[StudyImage]:
    """Return each group's image whose primary metric is nearest to the mean over its units."""
    representatives = []
    for group, by_unit in study.primary_values.items():
        images = [
            i for i in study.images if i.group == group and i.result_name in study.displayed_results
        ]
        if by_unit and images:
            mean = np.mean(list(by_unit.values()))
            distances = [abs(image.summary[study.primary] - mean) for image in images]
            representatives.append(images[int(np.argmin(np.nan_to_num(distances, nan=np.inf)))])
    return representatives
