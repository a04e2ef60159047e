import csv

import numpy as np
import pandas as pd
import pytest

from lightning_ncf.errors import InputError
from lightning_ncf.tables import read_table, write_csv

CLEAN = "name,größe,count,ok\nZoë,1.5,3,true\nNA,-0.25,1200,false\n"
EXPECTED = pd.DataFrame(
    {"name": ["Zoë", "NA"], "größe": [1.5, -0.25], "count": [3, 1200], "ok": [True, False]}
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "semicolons and points": CLEAN.replace(",", ";"),
    "grouped thousands": SEMICOLONS.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200", '"1,200"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "windows": SEMICOLONS.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Plants\n\n" + CLEAN,
    "padded title": "Plants, 2024;;;\n;;;\n" + SEMICOLONS,
    "title on two lines": '"Plants\nof 2024"\n' + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\n  \nNA") + ",,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",1.5", ', "1.5"'),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": CLEAN.replace("e\n", "e,\n"),
    "capital booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.fixture
def read(path):
    def read(content, columns=()):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, columns)

    return read


@pytest.mark.parametrize("columns", [(), list(EXPECTED)])
@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_give_the_same_table(read, way, columns):
    pd.testing.assert_frame_equal(read(SAVED[way], columns), EXPECTED)


def test_workbook_sheet_is_chosen_by_its_columns(tmp_path):
    path = tmp_path / "table.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="About", index=False)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read_table(path, EXPECTED.columns), EXPECTED)
    with pytest.raises(InputError, match="'About', 'Data'"):
        read_table(path)


def test_parquet_keeps_a_named_index_as_a_column(tmp_path):
    path = tmp_path / "table.parquet"
    EXPECTED.rename(columns={"ok": "OK"}).set_index("name").to_parquet(path)
    pd.testing.assert_frame_equal(read_table(path, ["ok"]), EXPECTED)


def test_an_error_in_a_workbook_is_not_taken_for_a_gap(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5, "#DIV/0!"]}).to_excel(tmp_path / "table.xlsx", index=False)
    with pytest.raises(InputError, match="row 3: '#DIV/0!'"):
        read_table(tmp_path / "table.xlsx", ["x"])


def test_parquet_keeps_its_types(tmp_path):
    grades = pd.Categorical(["low", None], ["low", "high"], ordered=True)
    table = EXPECTED.assign(grade=grades, note=[None, "a"], visits=pd.array([1, None], "Int64"))
    table.to_parquet(tmp_path / "table.parquet", row_group_size=1)
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.parquet"), table)


@pytest.mark.parametrize("cell", ["{}.png", "{}A", "img{}", "{}-05"])
def test_codes_are_not_taken_for_numbers_with_units(read, cell):
    cells = [cell.format(n) for n in range(30)]
    assert read("\n".join(["x", *cells]), ["x"]).x.tolist() == cells


def test_late_cells_overrule_the_first_ones(read):
    start = "n;x\n" + "1;2,5\n" * 200
    assert read(start + "1.200;1.000,5\n").iloc[-1].tolist() == [1200, 1000.5]
    assert read(start + "1,5;3\n").iloc[-1].tolist() == [1.5, 3]
    assert len(read(start + "NA;NA\n;\n")) == 201


def test_names_come_back_in_the_callers_spelling(read):
    table = read("Leaf  Area ,x,X\n1,2,3\n", ["leaf_area", "X", "x"])
    assert table.to_dict("list") == {"leaf_area": [1], "x": [2], "X": [3]}


def test_missing_markers_count_only_among_numbers(read):
    table = read("x,kind,flag\n1,None,true\nNA,NA,\n?,,false\nNaN,?,true\n")
    assert table.x.isna().tolist() == [False, True, True, True]
    assert table.kind.fillna("gap").tolist() == ["None", "NA", "gap", "?"]
    assert table.flag.tolist() == [True, pd.NA, False, True]


def test_single_column_with_decimal_commas(read):
    assert read("x\n1,5\n2,25\n").x.tolist() == [1.5, 2.25]


def test_table_can_be_edited(read):
    table = read(CLEAN)
    table.loc[0] = table.loc[1]
    assert table["count"].tolist() == [1200, 1200]


def test_header_alone_gives_no_rows(read):
    assert read("x,y", ["x"]).shape == read("x,y\n").shape == (0, 2)


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        ("", (), "empty"),
        ("1.5,2\n3,4\n", (), "not a header"),
        ("x,x\n1,2\n", (), "more than one column named 'x'"),
        ("Age,AGE\n1,2\n", ["age"], "'Age', 'AGE' could each be 'age'"),
        ("x,y\n1,2\n", ["x", "z"], "no column 'z'. Its columns are 'x', 'y'"),
        ("x,y\n1,2\n\n3\n", (), "line 4 has 1 cell"),
        ("x,y\n1,2,3\n4,5,6\n", (), "line 2 has 3 cell"),
        ('x,y\n1,"open\n2,b\n', (), "line 2: a quotation mark"),
        ("x;y\n1.234;5\n", (), "column 'x'.*'1.234'"),
        ('x,y\n"1,234",5\n', (), "column 'x'.*'1,234'"),
        ("x\ty\n1.234\t5,5\n", (), "column 'x'.*'1.234'"),
        ("x;y\n1,5;5\n2.5;6\n", (), "column 'x'.*decimal mark"),
        ("x\n1.5\n2.5\n#DIV/0!\n", ["x"], "column 'x', row 3: '#DIV/0!'"),
        ("x,y\na,1.5\nb,2.5\nTotal,4\n", (), "total of the others"),
        ("x\n" + "".join(f"${n}.50\n" for n in range(30)), ["x"], "'.0.50' carry a unit"),
        ("x\n" + "".join(f"{n} kg\n" for n in range(30)), ["x"], "'0 kg' carry a unit"),
        ("x,y\n" + "1,2.5\n" * 200 + "1,oops\n", ["y"], "row 201: 'oops'"),
        ("x;y\n" + "1;2.5\n" * 200 + "1;2,5\n", (), "column 'y'.*decimal mark"),
        (b"\x89PNG\r\n\x1a\n\0\0", (), "not a text table"),
    ],
)
def test_unclear_file_is_refused_with_the_cause(read, content, columns, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read(content, columns)


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_absent_or_damaged_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("Plants\nx,y\n1,2\n", "line 2 is the header"),
        ("x,y\n1,2\n,\n3,4\n", "every cell empty"),
        ("x,y\na,2\nTotal,2\n", "a total"),
        ("x\n1\n2\nmore\n", "'more' is not a number"),
    ],
)
def test_doubtful_rows_are_reported(read, caplog, content, notice):
    read(content)
    assert notice in caplog.text


def test_floats_round_trip_exactly(path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2000) * 10.0 ** rng.integers(-300, 300, 2000)
    frame = pd.DataFrame({"x": [*x, np.nan, -np.inf], "whole": 1.0, "id": 2**62 + 1})
    write_csv(frame, path)
    pd.testing.assert_frame_equal(read_table(path), frame, check_exact=True)


def test_other_columns_survive_untouched(read, path):
    text = 'id,x,note,price\n007,1.5, NA ,-1.50\n1e3,2.5,"a, ""b""\nc",\n'
    write_csv(read(text, ["x"]), path)
    assert path.read_text() == text


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_formulas_are_written_as_text_and_read_back(path, dtype):
    formulas = ["=1+1", "+a", "-2+3", "@SUM(A1)", "\tx", "\rx", " =1", "'=1", "''-a"]
    plain = ["-1.5", "+2e-3", "'tis", "a=b", "a\rb"]
    frame = pd.DataFrame({"=head": pd.Series(formulas + plain, dtype=dtype), "x": -1.5})
    original = frame.copy()
    write_csv(frame, path)
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=head", "x"]
    assert rows == [[text, "-1.5"] for text in ["'" + f for f in formulas] + plain]
    assert read_table(path, ["x"])["=head"].tolist() == formulas + plain
    pd.testing.assert_frame_equal(frame, original)


def test_mixed_and_empty_frames_are_written(path):
    frame = pd.DataFrame({0: [-1, None, "=a"], "b": None}, index=[5, 5, 2])
    write_csv(frame, path)
    assert path.read_text() == "0,b\n-1,\n,\n'=a,\n"
    write_csv(frame[:0], path)
    assert path.read_text() == "0,b\n"


def test_failed_write_leaves_the_old_file(path, monkeypatch):
    def fill_the_disk(self, target, **options):
        target.write_text("half")
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    with pytest.raises(OSError, match=r"table\.csv: No space"):
        write_csv(EXPECTED, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
