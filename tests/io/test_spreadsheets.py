"""Reading user-supplied tables."""

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tj_skeleton import InputError
from tj_skeleton.io.spreadsheets import escape_formula, read_spreadsheet


def read_bytes_as_table(directory, content, filename="table.csv"):
    (path := directory / filename).write_bytes(content)
    return read_spreadsheet(path, ["x_px"])


@given(st.text("'=+-@a1", min_size=1, max_size=5))
def test_escaped_formula_round_trips(tmp_path_factory, text):
    escaped = escape_formula(text)
    assert escaped[0] not in "=+-@"
    table = read_bytes_as_table(tmp_path_factory.mktemp("table"), f"x_px\n{escaped}\n".encode())
    assert table.rows == {2: {"x_px": text}}


def test_parse_numbers_accepts_decimal_commas_and_skips_repeated_header(tmp_path):
    table = read_bytes_as_table(tmp_path, b"Title\nid;X (px)\n1;1,250\n\nid;X (px)\n2;-0,5\n")
    assert list(table.rows) == [3, 6]
    assert table.parse_numbers("x_px") == [1.25, -0.5]


@pytest.mark.parametrize(
    ("filename", "content", "expected_message"),
    [
        ("table.csv", b"id;x_px\n1;1,250\n", "thousands or decimals"),
        ("table.csv", b"x_px\n1\ninf\n", "line 3: x_px is 'inf'"),
        ("table.csv", b"x_px,X px\n1,2\n", "two columns named x_px"),
        ("table.csv", b"id,x_px\n1,2,5\n", "line 2 has more cells than the header"),
        ("table.csv", b"y_px\n1\n", "no header row with the columns x_px"),
        ("table.csv", b"", "no header row"),
        ("table.csv", b'x_px,note\n1,"a\n2,b\n', "line 2 has an unclosed quote"),
        ("table.csv", b'x_px,note\n1,a\n2,"b', "line 3 has an unclosed quote"),
        ("table.csv", b'x_px;note\n1;"a\n2;b\n3;"c"\n', "line 2 has an unclosed quote"),
        ("table.csv", b'x_px,note\n1,"a\n2,5"\n3,c\n', "line 2 has an unclosed quote"),
        ("table.csv", b'x_px,note\n1,"a\nb"\n2,"c\n', "line 4 has an unclosed quote"),
        ("table.csv", b'"Title\nx_px,note\n1,a\n', "line 1 has an unclosed quote"),
        ("table.xls", b"x_px\n1\n", "Save it as xlsx or CSV"),
        ("table.xlsx", b"x_px\n1\n", "Cannot read"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, filename, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_bytes_as_table(tmp_path, content, filename).parse_numbers("x_px")


@pytest.mark.parametrize(
    ("encoding", "delimiter", "newline"),
    [
        ("utf-8", ",", "\n"),
        ("utf-8-sig", ",", "\r\n"),
        ("windows-1252", ";", "\r\n"),
        ("utf-16", "\t", "\r\n"),
        ("mac-roman", ",", "\r"),
    ],
)
def test_excel_text_formats_are_read(tmp_path, encoding, delimiter, newline):
    text = f"x_px{delimiter}dose{newline}1{delimiter}5 µM{newline}"
    table = read_bytes_as_table(tmp_path, text.encode(encoding))
    assert table.rows == {2: {"x_px": "1", "dose": "5 µM"}}


def test_balanced_and_interior_quotes_are_text(tmp_path):
    content = b'x_px,id,note\n1,a,"dim,\ntorn, folded"\n2,b,5" dish\n3,"c" ,\n'
    rows = read_bytes_as_table(tmp_path, content).rows
    notes = {line_number: row["note"] for line_number, row in rows.items()}
    assert notes == {2: "dim,\ntorn, folded", 4: '5" dish', 5: ""}


def write_workbook(path, **states):
    """Write a worksheet for each keyword, with that state and with its own name as its only value."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["x_px"])  # a header without rows is not a table
    for name, state in states.items():
        worksheet = workbook.create_sheet(name)
        worksheet.sheet_state = state
        worksheet.append(["x_px"])
        worksheet.append([name])
    workbook.save(path)
    return path


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_worksheet_is_never_read(tmp_path, state):
    path = write_workbook(tmp_path / "a.xlsx", draft=state, final="visible")
    assert read_spreadsheet(path, ["x_px"]).rows == {2: {"x_px": "final"}}
    with pytest.raises(InputError, match=r"no visible worksheet 'draft'.*Sheet, final"):
        read_spreadsheet(path, ["x_px"], "draft")
    workbook = openpyxl.load_workbook(path)
    workbook["draft"]["B1"] = "y_px"
    workbook.save(path)
    with pytest.raises(InputError, match="only the hidden worksheet draft"):
        read_spreadsheet(path, ["x_px", "y_px"])


def test_several_visible_tables_require_worksheet_name(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", draft="visible", final="visible")
    with pytest.raises(InputError, match="--worksheet one of: draft, final"):
        read_spreadsheet(path, ["x_px"])
    assert read_spreadsheet(path, ["x_px"], "final").rows == {2: {"x_px": "final"}}


def test_merged_cell_applies_to_each_of_its_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Title"], ["x_px", "group"], [], [1, "wt"], [2], [3, "ko"], [4], [5]):
        workbook.active.append(row)
    for cell_range in ("A1:C1", "A2:A3", "B2:B3", "B4:B5", "B6:C7"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "a.xlsx")
    rows = read_spreadsheet(tmp_path / "a.xlsx", ["x_px"]).rows.values()
    assert [row["group"] for row in rows] == ["wt", "wt", "ko", "ko", ""]
