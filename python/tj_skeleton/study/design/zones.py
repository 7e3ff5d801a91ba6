"""Zones as a within-unit factor: each ring or drawn zone is treated as an image of its unit."""

from collections.abc import Mapping
from dataclasses import replace

from tj_skeleton.errors import InputError
from tj_skeleton.results.run_metadata import LENGTHS_BY_THRESHOLD_KEY, RATIOS_KEY, ZONES_KEY
from tj_skeleton.study.design.model import Row
from tj_skeleton.study.design.sample_sheet import ZONE, SampleSheet
from tj_skeleton.study.design.study import INTERVAL_COLUMNS
from tj_skeleton.study.formatting import format_list


def split_by_zone(
    sheet: SampleSheet, runs: Mapping[str, Row]
) -> tuple[SampleSheet, dict[str, Row], list[str]]:
    """Return `sheet` and `runs` with an entry "RESULT/ZONE" per zone, and notes on excluded zones."""
    zones_by_image = {name: runs[name].get(ZONES_KEY, {}) for name in sheet.rows_by_image}
    if without_zones := [name for name, zones in zones_by_image.items() if not zones]:
        raise InputError(
            f"There are no zones in {format_list(without_zones, 4)}. Analyse with --centre or "
            "--zones, or add a zone column to the sample sheet."
        )
    all_zones = dict.fromkeys(zone for zones in zones_by_image.values() for zone in zones)
    # Every unit must have each level, and only the larger eyes reach the outermost ring.
    common_zones = [z for z in all_zones if all(z in zones for zones in zones_by_image.values())]
    if len(common_zones) < 2:
        raise InputError(
            f"The images have {len(common_zones)} of their zones in common, among "
            f"{format_list(all_zones, 6)}. Analyse them all with one --ring-width, or give drawn "
            "zones the same names."
        )
    zone_rows = {}
    zone_runs: dict[str, Row] = {}
    for name, row in sheet.rows_by_image.items():
        for zone in common_zones:
            zone_metadata = zones_by_image[name][zone]
            zone_rows[f"{name}/{zone}"] = row | {ZONE: zone}
            # The image's interval is not that of a zone's border loss.
            summary = runs[name]["summary"] | dict.fromkeys(INTERVAL_COLUMNS)
            zone_runs[f"{name}/{zone}"] = runs[name] | {
                "summary": summary | zone_metadata["summary"],
                RATIOS_KEY: zone_metadata[RATIOS_KEY],
                LENGTHS_BY_THRESHOLD_KEY: {},
            }
    excluded = [zone for zone in all_zones if zone not in common_zones]
    note = f"Zones that only some images have were excluded: {format_list(excluded)}."
    return replace(sheet, rows_by_image=zone_rows), zone_runs, [note] if excluded else []
