"""The reader of users' tables, against what pandas writes."""

import gzip
import json
import os

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from outrange import InputError
from outrange.readers.tables import read_rows

ROWS = [{"input": "007", "target": "NA"}, {"input": 'a, "b"\n\n```\nc', "target": "1.50"}]
FRAME = pd.DataFrame(ROWS)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def read(path, content=None, limit=2**20):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_rows(path, ("input", "target"), limit))


def cells(rows):
    return [{name: row.cells[name] for name in ("input", "target")} for row in rows]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        *((f"a.csv{end}", FRAME.to_csv) for end in ("", ".gz", ".bz2", ".xz")),
        ("a.tsv", lambda path: FRAME.to_csv(path, sep="\t", index=False)),
        ("a.jsonl.gz", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("a.json", FRAME.to_json),
        ("a.json", lambda path: FRAME.to_json(path, orient="records", indent=2)),
        ("a.json", lambda path: FRAME.to_json(path, orient="table")),
        ("a.json", lambda path: path.write_text(json.dumps(FRAME.to_dict("list")))),
        ("a.parquet", FRAME.to_parquet),
        ("a.parquet", FRAME.set_index("input").to_parquet),
        ("a.jsonl.zst", lambda path: path.write_bytes(pa.compress(LINES.encode(), "zstd", True))),
        ("a.md", lambda path: path.write_text(f"Here:\n```json\n{LINES}```\nIt's \"done.")),
        ("a.md", lambda path: path.write_text(f"````csv\n{FRAME.to_csv()}````\nand, so, on, too")),
    ],
)
def test_every_form_gives_the_same_text(tmp_path, name, write):
    write(tmp_path / name)
    assert cells(read(tmp_path / name)) == ROWS


@given(st.lists(st.tuples(*[st.text('01 ,;|"\n\t{é').map("x{}x".format)] * 2), min_size=1))
def test_any_cells_come_back_with_their_lines(tmp_path_factory, pairs):
    frame = pd.DataFrame(pairs, columns=["input", "target"])
    text = "A title\n" + frame.to_csv(index=False)
    rows = read(tmp_path_factory.getbasetemp() / "any.csv", text)
    assert cells(rows) == frame.to_dict("records")
    assert rows[-1].place == f"line {text.count(chr(10)) - ''.join(pairs[-1]).count(chr(10))}"


def test_numbers_and_lists_stay_as_written(tmp_path):
    (row,) = read(tmp_path / "a", '{"Input": 1.50, "target": [1, "02"], "more": null}')
    assert row == ("line 1", {"input": "1.50", "target": ["1", "02"]})
    pd.DataFrame({"input": [2**60 + 1, None], "target": [[1], [2]]}, dtype=object).to_parquet(
        tmp_path / "a"
    )
    assert read(tmp_path / "a") == [
        ("row 1", {"input": str(2**60 + 1), "target": ["1"]}),
        ("row 2", {"target": ["2"]}),
    ]


def test_markdown_tables_and_several_fences(tmp_path):
    table = "| input | target |\n|---|:---:|\n| 1 | 2 |\n"
    assert cells(read(tmp_path / "a", table)) == [{"input": "1", "target": "2"}]
    rows = read(tmp_path / "a", f"```\n{LINES}```\nand\n```\n{LINES}```")
    assert [row.place for row in rows] == ["line 2", "line 3", "line 7", "line 8"]


SIGNS = [("+", "---"), ("---", "+"), ("+---", "==="), ("---", "---"), ("-", "+")]


@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("input|target\n", "{}|{}\n"),
        ("| input | target |\n|---|--:|\n", "| {} | {} |\n"),
        ("+---+---+\n| input | target |\n+===+===+\n", "| {} | {} |\n+---+---+\n"),
        ("input | target\n------+-------\n", "{} | {}\n"),
    ],
)
def test_rows_of_signs_are_no_ruled_lines(tmp_path, above, row):
    rows = read(tmp_path / "a", above + "".join(row.format(*pair) for pair in SIGNS))
    assert [(row["input"], row["target"]) for row in cells(rows)] == SIGNS


@pytest.mark.parametrize(("separator", "last"), [("\t", 30), ("\t", 6), ("|", 9), (",", 30)])
def test_two_stray_quotes_cannot_swallow_rows(tmp_path, separator, last):
    texts = ["input", *(f"line {n} is plain" for n in range(40))]
    texts[6], texts[last + 1] = '" the film is long', 'and it ends here "'
    lines = (f"{text}{separator}{'neg' if n else 'target'}\n" for n, text in enumerate(texts))
    with pytest.raises(InputError, match=f"line 7: a quoted cell runs on to line {last + 2},"):
        read(tmp_path / "a", "".join(lines))


def test_a_quoted_cell_may_hold_indented_lines(tmp_path):
    code = {"input": "def f():\n\treturn 1", "target": "def g():\n\treturn 2"}
    assert cells(read(tmp_path / "a", pd.DataFrame([code]).to_csv(sep="\t", index=False))) == [code]


def test_bytes_in_parquet_are_text(tmp_path):
    frame = pd.DataFrame({"input": [b"a0"], "target": [["é".encode(), b"1"]], "image": [b"\xff"]})
    assert cells(read(tmp_path / "a", frame.to_parquet())) == [
        {"input": "a0", "target": ["é", "1"]}
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a", LINES[3:], "line 1: .*not"),
        ("a", LINES[:20] + "\n" + LINES, "line 1: not valid JSON"),
        ("a", json.dumps(ROWS, indent=1)[:-2], "line 9: not valid JSON"),
        ("a", 'input,target\n1,2\n"3,4\n5,6\n', "line 3: .* quotes"),
        ("a", "input,target,Input\n1,2,3\n", "line 2: 'input' is given twice"),
        ("a", FRAME.to_parquet()[:-20], "not valid Parquet"),
        ("a.gz", gzip.compress(LINES.encode())[:-9], "cannot unpack"),
        ("a.xz", LINES, "cannot unpack"),
        ("a.zst", LINES, "cannot unpack"),
        ("a.gz", gzip.compress(b" " * 2**21), "larger than the limit"),
        ("a", pd.DataFrame({"input": ["1" * 2**21]}).to_parquet(), "larger than the limit"),
        ("a", pd.DataFrame({"input": [b"\xff"]}).to_parquet(), "row 1: 'input' holds bytes"),
        ("a", "input|target\n---|---\n+|-\n", "line 2: it may be a row, or only underline"),
    ],
    ids=range(13),
)
def test_a_damaged_table_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name, content)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "a").touch()
    os.truncate(tmp_path / "a", 2**40)  # sparse; no machine that runs this could read it in
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path / "a", limit=2**39)
