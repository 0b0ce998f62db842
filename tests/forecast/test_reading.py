"""Files as people save them give the clean file's numbers, or a message."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrange import InputError
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.layouts import read_sequences
from outrange.forecast.reading.sources import read_arguments

VALUES = ("912.5", "1003.25", "-40.0", "1250.75", "980.5")
CLEAN = "Month,Sales\n" + "".join(f"2024-0{m},{v}\n" for m, v in enumerate(VALUES, 1))
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, **hints):
    (series,) = read_sequences(text, Hints(**hints), "name", "file")
    return series


def numbers(text):
    return tuple(None if word == "_" else Decimal(word) for word in text.split())


def dated(dates, form):
    return "when,y\n" + "".join(f'"{d:{form}}",{i}\n' for i, d in enumerate(dates))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1003", "1.003").replace("1250", "1.250"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", "   "),
        GERMAN.replace(";", " "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.partition("\n")[2],
        "Sales of 2024, by month\n\n" + CLEAN,
        "Exported,2024-06-01\nRows,5\n" + CLEAN,
        "sep=;\n" + GERMAN,
        CLEAN.replace("2024-03", "# checked\n2024-03"),
        CLEAN.replace("2024-03", "Month,Sales\n2024-03"),
        CLEAN + "Total,4107\nSource: our shop\n",
        CLEAN.replace("1003.25", '"1,003.25"').replace("-40.0", "(40.0)").replace(",9", ",$9"),
        CLEAN.replace("-40", "−40"),
        CLEAN.replace("912", "\uff19\uff11\uff12"),
        "Month,Sales\n" + "\n".join(reversed(CLEAN.splitlines()[1:])),
        "Year,Month,Sales\n" + CLEAN.partition("\n")[2].replace("-0", ","),
        ",Month,Sales\n" + "\n".join(f"{i},{row}" for i, row in enumerate(CLEAN.split()[1:])),
        "Sales,Month\n" + "".join(f"{v},20240{m}\n" for m, v in enumerate(VALUES, 1)),
    ],
)
def test_a_table_however_it_is_saved(text):
    series = read(text)
    assert (series.values, series.timeline.label(1)) == (tuple(map(Decimal, VALUES)), "2024-06")


@pytest.mark.parametrize(
    ("text", "hints", "expected"),
    [
        ("3\n1\n\n4\n", {}, "3 1 4"),
        ("value\n3\n1\n4\n", {}, "3 1 4"),
        ("value\n3,5\n1,25\n4,5\n", {}, "3.5 1.25 4.5"),
        ("3,5\n1\n4,25\n", {}, "3.5 1 4.25"),
        ("3,5\n1,2\n7,1\n", {"decimal": "comma"}, "3.5 1.2 7.1"),
        ("3,5\n1,2\n7,1\n", {"column": "2"}, "5 2 1"),
        ("3,500\n1,200\n7,100\n", {"decimal": "point"}, "3500 1200 7100"),
        ('v\n"3,500"\n"1,200"\n700\n', {}, "3500 1200 700"),
        ("v\n3 500\n1 200\n7 100\n", {}, "3500 1200 7100"),
        ("My 3 numbers\n3, 1, 4, ...\n", {}, "3 1 4"),
        ("3, 1,\n4, 1,\n5\n", {}, "3 1 4 1 5"),
        ("3 1 4\n1 5 9\n", {"layout": "list"}, "3 1 4 1 5 9"),
        ("[3, 1, 4]", {}, "3 1 4"),
        ("[\n3,\n1,\n4\n]", {}, "3 1 4"),
        ('{\n"id": "a",\n"terms": [3, 0.10000000000000000001]\n}', {}, "3 0.10000000000000000001"),
        ("# A000000\n0 300\n1 100\n2 400\n", {}, "300 100 400"),
        ("-1 3\n0 1\n1 4\n2 1\n4 9\n", {}, "3 1 4 1 _ 9"),
        ("Our sales report\nMonth Sales\n2020-01 3\n2020-02 1\n2020-03 4\n", {}, "3 1 4"),
        ("Jahr;Umsatz\n2022;4\n2021;1\n2020;3\n", {"column": "Umsatz"}, "3 1 4"),
        ("2022,4\n2020,3\n2021,1\n", {"column": "2"}, "3 1 4"),
        ("date,note,v\n2024-01,a,3\n2024-02,Order # 7,1\n2024-03,b,4 # sure\n", {}, "3 1 4"),
        ("| n | v |\n|---|--:|\n| 1 | 3 |\n| 2 | 1 |\n| 3 | 4 |\n", {"column": "v"}, "3 1 4"),
        ("n,a\n2,4\n0,3\n1,1\n", {}, "3 1 4"),
        ("day,visits\nMon,3\nTue,1\nWed,4\n", {}, "3 1 4"),
        ("a,b\n3,5\n1,9\n2,2\n", {"column": "B"}, "5 9 2"),
        ("Year,y\n2001,3\n2002,NA\n2003,4\n2004,1\n2005,\n", {}, "3 _ 4 1"),
    ],
)
def test_other_layouts(text, hints, expected):
    assert read(text, **hints).values == numbers(expected)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("-3,-1,1", "-3 -1 1"),
        ("-3 -1 1e2", "-3 -1 100"),
        ("1, 2, .5, ?", "1 2 0.5"),
        ("1,2,3 4", "1 2 3 4"),
        ("1,5;2;3,25", "1.5 2 3.25"),
        ("1,5 2,5", "1.5 2.5"),
        ("100,200,300", "100 200 300"),
        ("[1,2,3]", "1 2 3"),
        ("098,099,100", "98 99 100"),
    ],
)
def test_typed_numbers(typed, expected):
    assert read_arguments(typed.split(), Hints())[0].values == numbers(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\nNaN\n3\n", "line 2: 'NaN' is not a number"),
        ("1\n2\nabc\n3\n4\n", "line 3: 'abc' is not a number"),
        ("1\n2\n3x\n", "line 3: '3x' is not"),
        ("1\n#DIV/0!\n3\n", "line 2: '#DIV/0!' is not"),
        ("1,2,,4", "line 1, value 3: a value is missing"),
        ("1,5\n2,5\n3,5\n", "one number or two"),
        ("1,000 2,000 3,000", "decimals or thousands"),
        ("1,2, 3, 4", "between numbers or inside"),
        ("d;v\n2024-01;1.884\n2024-02;3.229\n", "decimals or thousands"),
        ("v\n987\n1.023\n1.110\n", "decimals or thousands"),
        ("a,b\n3,5\n1,9\n7,2\n", "several columns hold numbers: a, b"),
        ("3 1 4\n9 5 9\n", "--layout list"),
        (CLEAN.replace("2024-03", "2024-02"), "line 4: the date 2024-02 is repeated from line 3"),
        (CLEAN.replace("2024-05", "2024-15"), "line 6: '2024-15' is not a date"),
        (CLEAN.replace("2024-05", "2042-05"), "too many values are missing"),
        (CLEAN.replace(".", ","), "line 2 has 3 fields, and the header has 2"),
        (CLEAN.replace("1003", "1,003"), "line 3 has 3 fields"),
        (CLEAN.replace("912.5", '"912,5"'), "line 3: '1003.25' is not a number with a decimal"),
        ("d,y\n01/01/2024,1\n01/02/2024,5\n01/03/2024,2\n", "--date-format"),
        ("d,y\n2024-01-01,1\n2024-01-08,5\n2024-01-15,2\n2024-01-17,2\n", "line 5: .* even"),
        ("[\n[1, 2],\n\n[3 4]\n]", "line 4: not valid JSON"),
        ("1e999999999, 2", "limit of 100,000 digits"),
        pytest.param("7\n" * 100_002, "limit is 100,000", id="long column"),
        pytest.param("7," * 200_000, "limit is 100,000", id="long line"),
        ("d,y\n2024-01-01 10:00 +99:00,1\n2024-01-02 10:00 +99:00,2\n", "line 2: .* not a date"),
        ("words alone", "no numbers"),
    ],
)
def test_a_bad_or_unclear_file_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("frequency", "form", "season"),
    [
        ("D", "%d.%m.%Y", 7),
        ("D", "%m/%d/%y", 7),
        ("D", "%A, %B %d, %Y", 7),
        ("D", "%Y%m%d", 7),
        ("B", "%d-%b-%Y", 5),
        ("W", "%Y/%m/%d", 52.179),
        ("MS", "%d/%m/%Y", 12),
        ("MS", "%m/%d/%Y", 12),
        ("MS", "%b-%y", 12),
        ("MS", "%B %Y", 12),
        ("ME", "%Y-%m-%d", 12),
        ("QS", "%Y-%m", 4),
        ("YS", "%Y-%m-%d", None),
        ("h", "%m/%d/%Y %I:%M %p", 24),
        ("15min", "%Y-%m-%dT%H:%M:%S", 96),
    ],
)
def test_dates_go_on_as_pandas_continues_them(frequency, form, season):
    dates = pd.date_range("2021-03-20", periods=33, freq=frequency)
    series = read(dated(dates[:30], form).replace("when", "date"))
    assert (series.values, next(iter(series.timeline.seasons), None)) == (tuple(range(30)), season)
    assert [pd.Timestamp(series.timeline.label(step)) for step in (1, 2, 3)] == list(dates[30:])


def test_quarters_short_years_and_daylight_saving():
    assert read("t,y\n2023Q3,1\n2023-Q4,5\nQ1 2024,2\n").timeline.label(1) == "2024-04"
    short = "t,y\n" + "".join(f"{1 + i // 12}-{1 + i % 12:02},{i}\n" for i in range(15))
    assert (read(short).values, read(short).timeline.seasons[0]) == (tuple(range(15)), 12)
    for frequency, start in (("h", "2024-03-30 20:00"), ("D", "2024-03-25")):
        dates = pd.date_range(start, periods=12, freq=frequency, tz="Europe/Berlin")
        assert read(dated(dates, "%Y-%m-%dT%H:%M%z")).values == tuple(range(12))


def test_the_date_format_settles_the_order():
    text = dated([date(2024, month, 1) for month in (1, 2, 3)], "%d/%m/%Y")
    assert read(text, date_format="%d/%m/%Y").timeline.label(1) == "2024-04"
    assert read(text, date_format="%m/%d/%Y").timeline.label(1) == "2024-01-04"


def test_a_short_header_is_matched_from_the_left_unless_that_is_in_doubt():
    text = "Date,a,b\n2024-01,1.5,2.5,0\n2024-02,3.5,4.5,0\n"
    series = read(text, column="a")
    assert series.values == numbers("1.5 3.5")
    assert "the header has 3 names" in series.warnings[0]
    with pytest.raises(InputError, match="Name every column"):
        read("a,b\n1,1.5,2.5\n2,3.5,4.5\n", column="a")  # row names, as R writes them


@pytest.mark.parametrize(
    "text",
    [
        "linear,0,1,2,3\nprime,1,2,x,5\nprime,2,7,11\n",
        "My data\nLabel;ID;v1;v2;v3\nlinear;0;1;2;3\nprime;1;2;x;5\nprime;2;7;11;\nEnd of file\n",
        '{"id": 0, "terms": [1, 2, 3]}\n{"id": 1, "terms": [2, \n{"ID": 2, "Terms": "7, 11"}',
        '[{"id": 0, "terms": [1, 2, 3]}, {"id": 1}, {"id": 2, "terms": [7, 11]}]',
    ],
)
def test_a_bad_sequence_leaves_the_others(text):
    first, bad, last = read_sequences(text, Hints(), "name", "file")
    assert (str(first.id), first.values, last.values) == ("0", (1, 2, 3), (7, 11))
    assert (first.error, bool(bad.error), last.error) == (None, True, None)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('v\n3\n""\n1\n4\n', "line 3 holds no value"),
        ("q,v\nQ1-24,3\nQ4-23,1\nQ3-23,4\n", "'Q1-24' is not read as a date"),
        ("Sales,5,3,1,4,1\n", "'5' is the id of 'Sales'"),
        ("3\n\n1\n\n4\n", None),
        ("linear,5,3,1,4,1\n", None),
    ],
)
def test_a_doubtful_reading_has_a_warning(text, warning):
    assert [warning in given for given in read(text).warnings] == ([True] if warning else [])


def test_bare_rows_are_sequences_with_a_warning():
    found = read_sequences("1 2 3 4 5\n2 4 6 8\n", Hints(), "name", "file")
    assert [series.values for series in found] == [(1, 2, 3, 4, 5), (2, 4, 6, 8)]
    assert "--layout list" in found[0].warnings[0]


@settings(max_examples=20)
@given(
    values=st.lists(st.decimals(-(10**7), 10**7, places=2), min_size=8, max_size=20),
    style=st.sampled_from([(",", "."), (",", ","), (";", ","), (";", "."), ("\t", ",")]),
    grouped=st.booleans(),
    random=st.randoms(),
)
def test_pandas_tables_come_back_in_order_with_their_gap(values, style, grouped, random):
    separator, mark = style
    marks = str.maketrans(".,", ",." if mark == "," else ".,")
    frame = pd.DataFrame(
        {
            "Date": [datetime(2020, 2, 20) + timedelta(days=i) for i in range(len(values))],
            "Value": [format(v, ",f" if grouped else "f").translate(marks) for v in values],
        }
    )
    gap = random.randrange(1, len(values) - 1)
    frame = frame.drop(gap).sample(frac=1, random_state=random.randrange(99))
    series = read(frame.to_csv(sep=separator, index=False))
    assert list(series.values) == [*values[:gap], None, *values[gap + 1 :]]
    assert "1 of" in series.warnings[0]


PIECES = ["1", "23", "2024", "-", ",", ";", ".", "\n", "\n", " ", '"', "a", "Jan", "[", "]", "{"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), max_size=20))
def test_any_text_gives_sequences_or_a_message(texts):
    for text in texts:
        try:
            found = read_sequences(text, Hints(), "name", "file")
        except InputError:
            continue
        assert found
