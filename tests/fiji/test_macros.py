"""The macros, in a real ImageJ on a virtual display."""

import json
import shutil
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile

import tj_skeleton
from desktop import FIJI_ROOT, run_macro
from helpers import ROOT, read_summary, run_cli, write_hyperstack
from tj_skeleton.api import open_field
from tj_skeleton.fiji.server.installer import MENU_NAME
from tj_skeleton.fiji.server.protocol import encode_text
from tj_skeleton.io.resources import __version__
from tj_skeleton.io.source_metadata import SourceMetadata, hash_files
from tj_skeleton.output.roi_format import is_generated_roi, read_overlay
from tj_skeleton.pipeline import analyze_scan
from tj_skeleton.results.run_metadata import read_all_run_metadata
from tj_skeleton.results.store import save_result
from tj_skeleton.settings import Settings
from tj_skeleton.simulation.fields import simulate_field
from tj_skeleton.simulation.staining import Stain
from tj_skeleton.tracing.edits import Edit, Edits, get_edits_path, load_edits

GET_LAST = 'function getLast(column) { return Table.get(column, Table.size("TJ Summary") - 1, "TJ Summary"); }\n'


def parse_output(lines):
    """Return the printed key=value lines as a dict."""
    return dict(line.split("=", 1) for line in lines if "=" in line)


def test_macro_results_equal_command_line_results(fiji, tmp_path, field, stack, noise):
    input_directory = tmp_path / "données à moi"
    cases = [
        (write_hyperstack(input_directory / 'plat "é".tif', field.image, "YX"), 1, "surface"),
        (write_hyperstack(input_directory / "pile β.tif", stack.image, "ZYX", 0.18), 1, "surface"),
        (write_hyperstack(input_directory / "moyenne.tif", stack.image, "ZYX", 0.18), 1, "avg"),
        (
            write_hyperstack(
                input_directory / "canaux.tif", np.array([noise * 9, field.image, noise]), "CYX"
            ),
            2,
            "max",
        ),
        (
            write_hyperstack(
                input_directory / "tout.tif",
                np.stack([stack.image[:, ::-1], stack.image], 1),
                "ZCYX",
            ),
            2,
            "max",
        ),
    ]
    macro = ""
    for number, (path, channel, projection) in enumerate(cases):
        run_cli(
            "analyze",
            path,
            "-o",
            tmp_path / "cli",
            "--channel",
            channel,
            "--projection",
            projection,
        ).assert_ok()
        macro += f'open(args[{number + 1}]); run("Run TJ Skeleton", "channel={channel} projection={projection} save=[" + args[0] + "]");\n'
    macro += 'Table.save(args[0] + "/table.csv", "TJ Summary"); print("images=" + nImages);'
    lines = run_macro(fiji, macro, tmp_path / "résultats", *(case[0] for case in cases))
    assert parse_output(lines)["images"] == "5"
    expected = read_summary(tmp_path / "cli")
    pd.testing.assert_frame_equal(read_summary(tmp_path / "résultats"), expected, rtol=1e-5)
    numbers = expected.drop(columns=["image", "file", "quality", "quality_reason"])
    table = pd.read_csv(tmp_path / "résultats" / "table.csv")
    order = [expected["file"].tolist().index(case[0].name) for case in cases]
    assert table["quality"].tolist() == expected["quality"].iloc[order].tolist()
    table = table.loc[:, table.columns.isin(numbers.columns)]
    assert list(table) == list(numbers)
    assert table.to_numpy() == pytest.approx(
        numbers.iloc[order].to_numpy(), rel=1e-3, abs=1e-6, nan_ok=True
    )


@pytest.mark.parametrize("batch", ["true", "false"])
def test_run_preserves_user_overlay_selection_and_pixels(fiji, field_file, field_result, batch):
    macro = f"""{GET_LAST}
        setBatchMode({batch});
        open(args[0]); id = getImageID(); getStatistics(area, mean);
        makeOval(5, 5, 30, 20); Roi.setName("cell-1"); Overlay.addSelection("red"); roiManager("add");
        makeLine(10, 20, 200, 90);
        run("Run TJ Skeleton", "channel=1");
        first = Overlay.size;
        print("whole=" + getLast("cell_count"));
        run("Run TJ Skeleton", "channel=1 cell_table");
        print("growth=" + (Overlay.size - first));
        print("state=" + (getImageID() == id) + " " + selectionType() + " " + roiManager("count") + " " + nImages + " " + is("changes"));
        print("table=" + Table.size("TJ Cells") + " " + Table.getString("roi", 2, "TJ Cells") + " " + Table.size("TJ Summary"));
        run("Set Scale...", "distance=1 known=250 unit=nm");
        makeOval(20, 20, 300, 300);
        run("Run TJ Skeleton", "channel=1 show=nothing");
        print("limited=" + getLast("cell_count")); print("excluded=" + getLast("excluded_fraction"));
        print("pixel=" + getLast("pixel_size_um") + " " + selectionType());
        Overlay.activateSelection(0); Roi.getBounds(x, y, w, h);
        print("own=" + Overlay.size + " " + Roi.getName + " " + w);
        Roi.remove; getStatistics(area, after); print("pixels=" + (after == mean));
    """
    output, cells = (
        parse_output(run_macro(fiji, macro, field_file, gui=True)),
        len(field_result.cells),
    )
    assert (output["whole"], output["growth"], output["state"]) == (str(cells), "0", "1 5 1 1 0")
    assert output["table"] == f"{cells} cell-3 2"
    assert 0.2 * cells < int(output["limited"]) < 0.5 * cells
    assert float(output["excluded"]) == pytest.approx(1 - np.pi * 150**2 / 352 / 448, abs=0.01)
    assert (output["pixel"], output["own"], output["pixels"]) == ("0.25 1", "1 cell-1 30", "1")


def test_corrections_are_stored_replayed_and_undone(fiji, field_file, field_result, tmp_path):
    inner = field_result.edges.dropna(subset=["cell_a", "cell_b"]).query("x_px > 260")
    edge = inner.nlargest(1, "length_px").iloc[0]
    macro = f"""{GET_LAST}
        open(args[0]);
        run("Run TJ Skeleton", "channel=1 colour=cells.area_px2 save=[" + args[1] + "]");
        makePoint({edge["x_px"]}, {edge["y_px"]});
        run("Correct TJ Skeleton", "edit=delete-border");
        print("merged=" + getLast("cell_count") + " " + selectionType());
        makeRectangle(0, 0, 224, 352);
        run("Correct TJ Skeleton", "edit=exclude");
        print("excluded=" + d2s(getLast("excluded_fraction"), 2) + " " + getLast("edit_count"));
        run("Correct TJ Skeleton", "edit=undo");
        print("rows=" + Table.size("TJ Summary"));
    """
    output = parse_output(run_macro(fiji, macro, field_file, tmp_path / "out"))
    assert output == {
        "merged": f"{len(field_result.cells) - 1} -1",
        "excluded": "0.50 2",
        "rows": "1",
    }
    run_cli("analyze", field_file, "-o", tmp_path / "out").assert_ok()
    assert read_summary(tmp_path / "out")[["cell_count", "edit_count"]].to_numpy().tolist() == [
        [len(field_result.cells) - 1, 1]
    ]


def test_batch_and_score_commands(fiji, field, field_file, field_result, tmp_path):
    marks = [
        roifile.ImagejRoi(
            roitype=roifile.ROI_TYPE.OVAL,
            left=x - 2,
            top=y - 2,
            right=x + 3,
            bottom=y + 3,
            name=f"j{n}",
        )
        for n, (y, x) in enumerate(field.junctions.round().astype(int).tolist())
    ]
    roifile.roiwrite(tmp_path / "marks.zip", marks, mode="w")
    (field_file.parent / "bad.tif").write_text("no")
    macro = f"""{GET_LAST}
        run("TJ Skeleton on a Folder", "images=[" + args[0] + "] save=[" + args[1] + "]");
        print("cells=" + getLast("cell_count"));
        open(args[0] + "/field.tif"); roiManager("open", args[2]);
        run("Score TJ Skeleton", "channel=1");
        print("f1=" + Table.get("junction_f1", 0, "TJ Scores")); print("kept=" + roiManager("count") + " " + selectionType());
    """
    lines = run_macro(
        fiji, macro, field_file.parent, tmp_path / "out", tmp_path / "marks.zip", gui=True
    )
    assert any("bad: FAILED" in line for line in lines)
    assert parse_output(lines)["cells"] == str(len(field_result.cells))
    assert float(parse_output(lines)["f1"]) > 0.95
    assert parse_output(lines)["kept"] == f"{len(marks)} -1"


def test_snapshot_includes_measured_channels(fiji, field, noise, tmp_path):
    path = write_hyperstack(
        tmp_path / "a.tif", np.array([field.image // 2, field.image, noise]), "CYX"
    )
    result = tj_skeleton.analyze(path, channel=2, measure_channel=1, nuclei_channel=3)
    macro = f"""{GET_LAST} open(args[0]); run("Run TJ Skeleton", "channel=2");
        run("Run TJ Skeleton", "measure_channel=1 nuclei_channel=3 channel=2 nucleus_table save=[" + args[1] + "]");
        print("table=" + isOpen("TJ Nuclei"));
        run("Run TJ Skeleton", "channel=2 save=[" + args[1] + "]");
        run("Run TJ Skeleton", "channel=2 measure_channel=auto");
        for (i = 0; i < 4; i++) print("" + i + "=" + d2s(Table.get("ch1_border_loss", i, "TJ Summary"), 4));"""
    loss = f"{result.summary['ch1_border_loss']:.4f}"
    output = parse_output(run_macro(fiji, macro, path, tmp_path / "out", gui=True))
    assert output == {"table": "1", "0": "NaN", "1": loss, "2": loss, "3": "NaN"}


def test_modified_window_is_analysed_instead_of_its_file(fiji, stack, tmp_path):
    """Even if a macro has cleared ImageJ's flag for changes, and only one slice was touched."""
    path = write_hyperstack(tmp_path / "a.tif", stack.image, "ZYX")
    painted = stack.image.copy()
    painted[3, 100:300, 100:300] = 3000
    macro = f"""{GET_LAST} open(args[0]); setSlice(4); makeRectangle(100, 100, 200, 200);
        changeValues(0, 65535, 3000); Roi.remove; setSlice(1); setOption("Changes", false);
        run("Run TJ Skeleton", "channel=1"); print("length=" + d2s(getLast("border_length_px"), 3));"""
    shown, stored = (
        tj_skeleton.analyze(a).summary["border_length_px"] for a in (painted, stack.image)
    )
    assert parse_output(run_macro(fiji, macro, path))["length"] == f"{shown:.3f}" != f"{stored:.3f}"


def test_large_overlay_is_patched(fiji, tmp_path):
    tile = simulate_field(106, shape=(300, 300), diameter_px=15).image
    path = write_hyperstack(tmp_path / "large.tif", np.pad(tile, 280, "symmetric"), "YX")
    exclude = (
        'makeOval({}, 400, 60, 60); run("Correct TJ Skeleton", "edit=exclude wait={}");'.format
    )
    macro = f"""{GET_LAST} open(args[0]); makeOval(5, 5, 30, 20); Overlay.addSelection("red"); Roi.remove;
        run("Run TJ Skeleton", "channel=1 show=everything"); before = Overlay.size;
        {exclude(100, "nothing")} print("preview=" + (10000 < Overlay.size && Overlay.size < before) + " " + getLast("cell_count"));
        Overlay.removeSelection(1); makeOval(50, 5, 30, 20); Overlay.addSelection("red");
        {exclude(300, "numbers")}
        print("exact=" + getLast("cell_count") + " " + Table.size("TJ Summary"));
        saveAs("Tiff", args[1]);"""
    output = parse_output(run_macro(fiji, macro, path, tmp_path / "shown.tif"))
    expected = tj_skeleton.analyze(path, edits_from=tmp_path / "TJ results")
    is_patched, cell_count = output["preview"].split()
    assert is_patched == "1" and output["exact"] == f"{len(expected.cells)} 1"
    assert 15 < int(cell_count) - len(expected.cells) < 40  # before the second exclusion
    shown = read_overlay(tmp_path / "shown.tif")
    kinds = Counter(
        roifile.ImagejRoi.frombytes(roi).name.partition("-")[0]
        for roi in shown
        if is_generated_roi(roi)
    )
    assert (kinds["edge"], kinds["junction"], kinds["edit"]) == (
        len(expected.edges),
        len(expected.junctions),
        2,
    )
    assert len(shown) - kinds.total() == 2


def call_in_separate_macros(fiji, *calls):
    """A macro that runs each call in a call_in_separate_macros macro of its own, which prints if it continued."""
    for number, call in enumerate(calls):
        (fiji / f"{number}.ijm").write_text(f'{call}; print("continued={number}");')
    return "".join(f'runMacro(args[0] + "/{number}.ijm");' for number in range(len(calls)))


@pytest.mark.parametrize("gui", [False, True])
def test_failure_prints_cause_and_stops_calling_macro(fiji, field_file, gui):
    recorded = "channel=[] projection=[ ] show=[borders and junctions] save=[] correction_tools"
    options = (recorded, "channel=4", "chanel=1", "show=all_cells")
    calls = call_in_separate_macros(
        fiji, *(f'run("Run TJ Skeleton", "{text}")' for text in options)
    )
    macro = f'open(args[1]); {calls} print("exception_window=" + isOpen("Exception"));'
    lines = run_macro(fiji, macro, fiji, field_file, gui=gui)
    assert [line for line in lines if line.startswith("continued")] == ["continued=0"]
    messages = "\n".join(line for line in lines if line.startswith("TJ Skeleton:"))
    assert (
        "no single channel '4'" in messages
        and "no option 'chanel'" in messages
        and "all_cells" in messages
    )
    assert parse_output(lines)["exception_window"] == "0"


def test_batch_mode_loop_adds_one_row_per_image(fiji, field, tmp_path, monkeypatch):
    """Also under a PYTHONPATH that Fiji has inherited from some other Python."""
    (tmp_path / "numpy.py").write_text("raise SystemExit('the wrong numpy')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    widths = {"a": 150, "b": 250, "c": 350}
    files = [
        write_hyperstack(tmp_path / f"{n}.tif", field.image[:, :w], "YX") for n, w in widths.items()
    ]
    macro = f"""{GET_LAST} setBatchMode(true);
        for (i = 0; i < 3; i++) {{
            open(args[i]); run("Run TJ Skeleton", "channel=1");
            print(Table.getString("image", i, "TJ Summary") + "=" + getLast("cell_count"));
        }}"""
    expected = {path.stem: str(len(tj_skeleton.analyze(path).cells)) for path in files}
    assert parse_output(run_macro(fiji, macro, *files)) == expected


@pytest.mark.parametrize("broken", ["python", "package"])
def test_python_startup_failure_names_its_cause(fiji, field_file, monkeypatch, broken):
    if broken == "python":
        (fiji / "python").write_text("#!/bin/sh\nexit 127\n")
        (fiji / "python").chmod(0o755)
        monkeypatch.setattr(sys, "executable", str(fiji / "python"))
    else:
        (fiji / "typer.py").write_text("raise ImportError('typer is damaged')")
        monkeypatch.setenv("PYTHONPATH", f"{fiji}:{ROOT / 'python'}")
    run_cli("install-macro", fiji).assert_ok()
    macro = 'open(args[0]); run("Run TJ Skeleton", "channel=1");'
    messages = run_macro(fiji, macro, field_file, until="TJ Skeleton:")[-1]
    assert "does not start" in messages and "memory" not in messages
    assert ("typer is damaged" in messages) == (broken == "package")


def test_corrections_survive_rerun_server_kill_and_failed_save(fiji, field_file):
    output_directory = field_file.parent / "TJ results"
    exclude = 'makeRectangle({}, 0, 56, 352); run("Correct TJ Skeleton", "edit=exclude wait=files")'.format
    state = '"" + round(8 * getLast("excluded_fraction")) + " " + getLast("edit_count") + " " + Table.size("TJ Summary")'
    macro = f"""{GET_LAST} open(args[1]);
        makeRectangle(0, 0, 336, 352); run("Run TJ Skeleton", "channel=1");
        KILL; {exclude(0)}; print("restarted=" + {state});
        renamed = File.rename(args[2] + "/.tj-skeleton/manifest.json", args[0] + "/manifest.json");
        File.makeDirectory(args[2] + "/.tj-skeleton/manifest.json");
        {call_in_separate_macros(fiji, exclude(56))}
        deleted = File.delete(args[2] + "/.tj-skeleton/manifest.json");
        renamed = File.rename(args[0] + "/manifest.json", args[2] + "/.tj-skeleton/manifest.json");
        {exclude(56)}; print("again=" + {state});
        run("Run TJ Skeleton", "channel=1"); print("rerun=" + {state});
        run("Flip Vertically"); {exclude(112)}; print("flipped=" + {state});
    """
    # The server's command line contains this ImageJ's runtime directory.
    kill = "import psutil, sys; [p.kill() for p in psutil.process_iter(['cmdline']) if (p.info['cmdline'] or [])[3:6] == ['tj_skeleton', 'macro', sys.argv[1]]]"
    runtime_directory = 'call("java.lang.System.getProperty", "tj-skeleton.runtime")'
    macro = macro.replace("KILL", f'exec("{sys.executable}", "-c", "{kill}", {runtime_directory})')
    lines = run_macro(fiji, macro, fiji, field_file, output_directory)
    assert parse_output(lines) == {  # eighths excluded, corrections, rows
        "restarted": "3 1 1",
        "again": "4 2 1",
        "rerun": "2 2 2",
        "flipped": "1 1 2",  # different pixels are a different image
    }
    assert any("Its files were not saved. Its corrections are stored" in line for line in lines)
    assert read_summary(output_directory)["edit_count"].tolist() == [2, 1]


def test_version_mismatch_names_remedy(fiji, field_file):
    macro = fiji / "plugins" / MENU_NAME / "run-tj-skeleton.txt"
    macro.write_text(macro.read_text().replace(encode_text(__version__), encode_text("0.0.1")))
    lines = run_macro(
        fiji,
        'open(args[0]); run("Run TJ Skeleton", "channel=1");',
        field_file,
        until="TJ Skeleton:",
    )
    assert "0.0.1" in lines[-1] and "install-macro" in lines[-1]
    assert "PROBLEM macro" in run_cli("doctor", "--imagej", fiji).stdout


@pytest.fixture
def two_series(field, tmp_path):
    with tifffile.TiffWriter(tmp_path / "eyes.ome.tif") as file:
        for image in (field.image, field.image[::-1]):
            file.write(image, metadata={"axes": "YX"})
    return tmp_path / "eyes.ome.tif"


# Opens the second series, with a title of Bio-Formats' form. Plain ImageJ opens both as a stack.
OPEN_SERIES = (
    'run("Bio-Formats Importer", "open=[" + args[0] + "] view=Hyperstack series_2");'
    if FIJI_ROOT
    else 'open(args[0]); run("Delete Slice");'
) + 'rename("eyes.ome.tif - left");'


def test_series_shares_results_and_edits_with_command_line(fiji, two_series, tmp_path):
    macro = f"""{OPEN_SERIES}
        run("Run TJ Skeleton", "channel=1 save=[" + args[1] + "]");
        makeRectangle(0, 0, 224, 352); run("Correct TJ Skeleton", "edit=exclude wait=files");"""
    run_macro(fiji, macro, two_series, tmp_path / "out")
    run_cli("analyze", two_series, "-o", tmp_path / "out").assert_ok()
    rows = read_summary(tmp_path / "out")[["image", "edit_count"]]
    assert rows.to_numpy().tolist() == [["eyes_s1", 0], ["eyes_s2", 1]]


def test_unmatched_series_with_same_title_have_separate_results(fiji, two_series, tmp_path):
    save = 'run("Run TJ Skeleton", "channel=1 save=[" + args[1] + "]");'
    macro = f"""{OPEN_SERIES} run("Flip Horizontally"); {save} {save}
        makeRectangle(0, 0, 224, 352); run("Correct TJ Skeleton", "edit=exclude");
        run("Flip Vertically"); {save}"""
    run_macro(fiji, macro, two_series, tmp_path / "out")
    assert sorted(read_summary(tmp_path / "out")["edit_count"]) == [0, 1]


def test_edits_stored_under_series_title_by_0_1_0_are_migrated(fiji, two_series, field, tmp_path):
    output_directory, title = tmp_path / "out", "eyes.ome.tif - left"
    left_half = Edit.from_xy("exclude", (((0, 0), (223, 0), (223, 351), (0, 351)),), is_area=True)
    with open_field(field.image[::-1]) as (source, _):
        origin = SourceMetadata(name=title, path=tmp_path / title)
        result = analyze_scan(source, Settings(), origin, Edits(source.shape, (left_half,)))
    save_result(result, output_directory)
    metadata_path = output_directory / title / "run.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_bytes()) | {"format": 1}))
    shutil.rmtree(output_directory / ".tj-skeleton")  # format 1 had no manifest
    (output_directory / "summary.csv").unlink()
    macro = OPEN_SERIES + 'run("Run TJ Skeleton", "channel=1 save=[" + args[1] + "]");'
    run_macro(fiji, macro, two_series, output_directory)
    assert read_summary(output_directory).set_index("image")["edit_count"]["eyes_s2"] == 1


def test_run_inherits_saved_settings_only_for_same_pixels(fiji, field_file, tmp_path):
    output_directory = tmp_path / "out"
    options = ("--break-threshold", 0.3, "--cell-diameter", 30, "--pixel-size", 0.2)
    run_cli("analyze", field_file, "-o", output_directory, *options).assert_ok()
    run = 'run("Run TJ Skeleton", "{} save=[" + args[1] + "]");'
    macro = f"""open(args[0]); {run.format("cell_diameter=auto")}
        run("Flip Vertically"); {run.format("break_threshold=0.4")}"""
    log = "\n".join(run_macro(fiji, macro, field_file, output_directory))
    assert "Pixel size is 0.2" in log and "Cell diameter was 30 and is now not set" in log
    runs, keys = (
        read_all_run_metadata(output_directory),
        ("break_threshold", "cell_diameter_px", "pixel_size_um"),
    )
    assert {name: [run["settings"][key] for key in keys] for name, run in runs.items()} == {
        "field": [0.3, None, 0.2],
        "field_2": [0.4, None, None],
    }
    assert runs["field"]["source"]["sha256"] == hash_files(field_file)


def read_positions(path):
    """Return the number of generated edge ROIs at each (channel, slice, frame), and of other ROIs."""
    rois = [(roifile.ImagejRoi.frombytes(r), is_generated_roi(r)) for r in read_overlay(path)]
    edges = [roi for roi, is_generated in rois if is_generated and roi.name.startswith("edge-")]
    positions = Counter((roi.c_position, roi.z_position, roi.t_position) for roi in edges)
    return positions, sum(not is_generated for _, is_generated in rois)


@pytest.mark.parametrize("user_roi_count", [1, 10_000])  # a large overlay is patched
def test_each_frame_has_its_own_overlay_options_row_and_edits(
    fiji, field, tmp_path, user_roi_count
):
    frames = np.array([field.image[:200, start : start + 200] for start in (0, 120, 240)])
    path = write_hyperstack(tmp_path / "movie.tif", np.stack([frames] * 2, 1), "TCYX")
    exclude = 'makeRectangle(0, 0, {}, 200); run("Correct TJ Skeleton", "edit=exclude wait=files");'
    macro = f"""open(args[0]);
        for (i = 0; i < {user_roi_count}; i++) Overlay.drawRect(5, 5, 30, 20);
        Overlay.show;
        run("Run TJ Skeleton", "channel=1");
        Stack.setFrame(2); run("Run TJ Skeleton", "channel=2");
        Stack.setFrame(1); {exclude.format(50)}
        Stack.setFrame(3); {exclude.format(100)}
        for (i = 0; i < Table.size("TJ Summary"); i++)
            print(Table.getString("image", i, "TJ Summary") + "=" + d2s(Table.get("excluded_fraction", i, "TJ Summary"), 2));
        print("rows=" + Table.size("TJ Summary"));
        saveAs("Tiff", args[1]);"""
    output = parse_output(run_macro(fiji, macro, path, tmp_path / "shown.tif"))
    assert output == {"movie_t1": "0.25", "movie_t2": "0.00", "movie_t3": "0.50", "rows": "3"}
    output_directory = tmp_path / "TJ results"
    assert read_all_run_metadata(output_directory)["movie_t1"]["channel"] == 1
    results = [
        tj_skeleton.analyze(path, channel=1, field=frame, edits_from=output_directory)
        for frame in (1, 2, 3)
    ]
    expected = {(0, 0, frame): len(result.edges) for frame, result in enumerate(results, 1)}
    assert read_positions(tmp_path / "shown.tif") == (expected, user_roi_count)


def test_review_continues_in_a_saved_and_reopened_window(fiji, tmp_path):
    image = simulate_field(
        105, shape=(240, 280), diameter_px=48, stain=Stain(gap_fraction=0.05)
    ).image
    path = write_hyperstack(tmp_path / "a.tif", image, "YX")
    review = 'run("Review TJ Skeleton", "step={}");'.format
    macro = f"""open(args[0]); run("Run TJ Skeleton", "channel=1");
        {review("next")} {review("accept")}
        saveAs("Tiff", args[0]); close(); open(args[0]);
        {review("reject")} {review("end")}"""
    run_macro(fiji, macro, path)
    edits = load_edits(get_edits_path(tmp_path / "TJ results", "a"))
    assert [edit.kind.split("-")[0] for edit in edits.items] == ["accept", "reject"]
    assert read_summary(tmp_path / "TJ results")["edit_count"].tolist() == [1]


def test_snapshots_of_closed_windows_are_deleted(fiji, field_file):
    snapshots = 'call("java.lang.System.getProperty", "tj-skeleton.runtime") + "/snapshots"'
    macro = f"""for (i = 0; i < 3; i++) {{
            open(args[0]); run("Run TJ Skeleton", "channel=1 save=[" + args[1] + "]"); close();
        }}
        names = getFileList({snapshots}); print("snapshots=" + names.length);"""
    output = parse_output(run_macro(fiji, macro, field_file, field_file.parent / "out"))
    assert output["snapshots"] == "1"
