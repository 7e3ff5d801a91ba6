"""The unit and description of the columns of a movie's tables."""

from tj_skeleton.measures.columns import LENGTH, Column

_FRAME_COLUMNS = (
    Column("frame", "number", "The time point, from 1."),
    Column("time_s", "seconds", "Time since the first frame. Empty if the file does not record it."),
)  # fmt: skip

# `cell_tracks` continues with the columns of cells.csv, and `edge_tracks` with those of edges.csv.
TRACK_COLUMNS: dict[str, tuple[Column, ...]] = {
    "cell_tracks": (
        *_FRAME_COLUMNS,
        Column("cell_id", "id", "The cell's `id` in that frame's `cells.csv`, whose other columns follow."),
        Column("mask_label", "id", "The cell's value in the label movie. Empty without one."),
        Column("track_id", "id", "The same in every frame of a cell, and its value in `tracked_cells.tif`. A division starts two new tracks."),
        Column("parent_track_id", "id", "The track of the cell's mother. Empty if no division was seen."),
        Column("corrected", "0 or 1", "1 if other frames show that a border of this cell was missed or is false. Such a cell is not in `cells.csv`, and has only a position and an area."),
    ),
    "cell_events": (
        *_FRAME_COLUMNS,
        Column("kind", "text", "`division`, `extrusion` or `exchange` (of neighbours, a T1 transition)."),
        Column("x", LENGTH, "Horizontal position of the event."),
        Column("y", LENGTH, "Vertical position of the event."),
        Column("track_a", "id", "The mother, the extruded cell, or one of the two cells that separate."),
        Column("track_b", "id", "A daughter, or the other cell that separates."),
        Column("track_c", "id", "The other daughter, or one of the two cells that meet."),
        Column("track_d", "id", "The other cell that meets."),
    ),
    "edge_tracks": (
        *_FRAME_COLUMNS,
        Column("edge_id", "id", "The edge's `id` in that frame's `edges.csv`, whose other columns follow."),
        Column("track_id", "id", "The same in every frame of the border between two cells."),
        Column("cell_track_a", "id", "The track of the cell on one side."),
        Column("cell_track_b", "id", "The track of the cell on the other side."),
        Column("corrected", "0 or 1", "1 if other frames show that this edge was missed, or that a border which ends on it was missed or is false. Such an edge is not in `edges.csv`, and has only a position, a length and intensities."),
        Column("break_event_id", "id", "A break event that is open on this edge."),
        Column("regraded", "0 or 1", "1 if the edge has a break event but no break in that frame's `breaks.csv`, or the reverse."),
    ),
    "corrected_edges": (
        _FRAME_COLUMNS[0],
        Column("track_id", "id", "The track of an edge with `corrected` = 1. Its rows are its path."),
        Column("x", LENGTH, "Horizontal position of a point."),
        Column("y", LENGTH, "Vertical position of a point."),
    ),
    "break_events": (
        Column("id", "id", "The event's number in this movie, from 1. Breaks that meet are one event."),
        Column("first_frame", "number", "The first frame in which the break is open."),
        Column("last_frame", "number", "The last frame in which the break is open."),
        Column("onset_s", "seconds", "Time of the first frame."),
        Column("duration_s", "seconds", "Time from the first frame to the one after the last, or to the last if the break did not close. It is a lower bound unless `opened` and `closed` are 1."),
        Column("x", LENGTH, "Horizontal position of the break in its first frame."),
        Column("y", LENGTH, "Vertical position of the break in its first frame."),
        Column("max_length", LENGTH, "The greatest length of the break along the border."),
        Column("opened", "0 or 1", "1 if the border was seen intact before."),
        Column("closed", "0 or 1", "1 if the border was seen intact again."),
        Column("edge_track_id", "id", "The border's track in the first frame."),
        Column("cell_track_a", "id", "The track of the cell on one side."),
        Column("cell_track_b", "id", "The track of the cell on the other side."),
        Column("regraded_frame_count", "count", "Number of the event's frames whose own `breaks.csv` lacks most of the break."),
    ),
    "break_tracks": (
        Column("event_id", "id", "The event's `id`. Its rows include up to 20 frames before and after it."),
        *_FRAME_COLUMNS,
        Column("frames_from_onset", "number", "0 in the event's first frame."),
        Column("time_from_onset_s", "seconds", "Time since the event's first frame."),
        Column("x", LENGTH, "Horizontal position of the break's centre, followed along the border while it is closed."),
        Column("y", LENGTH, "Vertical position of that site."),
        Column("length", LENGTH, "Length of the break: 0 while it is closed, and empty if it could not be graded."),
        Column("regraded", "0 or 1", "1 if that frame's `breaks.csv` lacks most of the break. Each channel follows, with `ch2_site_intensity`, the mean within about a border width of the site, and `ch2_relative_intensity`: the same divided by the frame's median over all borders, which corrects bleaching, and then by its mean before the onset."),
    ),
}  # fmt: skip


def get_track_column_names(table: str) -> list[str]:
    return [name for column in TRACK_COLUMNS[table] for name in column.names]
