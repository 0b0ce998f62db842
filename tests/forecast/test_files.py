"""Files in the forms that people have, against the curves that made their numbers."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from outrange import InputError, forecast_file, forecast_numbers
from outrange.forecast.estimates.seasons import find_seasons
from outrange.forecast.reading.hints import Hints
from outrange.forecast.reading.layouts import read_sequences

FILES = Path(__file__).parents[1] / "cases" / "files"
MONTHS = "2025-01 2025-02 2025-03"
SALES = ([466, 474, 492], 10, MONTHS)
LOAD = ([50, 53.1, 56], 4)
# The file: its options, the right values, their tolerance, the first dates, and words of a warning.
CASES = {
    "offset.csv": ("", [53.1, 56, 58.5], 3, "2024-06-08T00:00:00+02:00", ""),
    "offset-changes.csv": ("", *LOAD, "2024-10-28T01:00:00+01:00", ""),
    "clock-change.csv": ("", *LOAD, "2024-10-28T00:00:00", "clocks change"),
    "six-day-week.csv": (
        *("", [150, 190, 100, 104, 110, 120], 12),
        *("2024-03-22 2024-03-23 2024-03-25 2024-03-26 2024-03-27 2024-03-28", ""),
    ),
    "opening-hours.csv": (
        *("", [26, 18, 12, 20], 4),
        *("2024-03-17T15:00:00 2024-03-17T16:00:00 2024-03-18T09:00:00 2024-03-18T10:00:00", ""),
    ),
    "twice-a-month.csv": ("", [944, 947, 950], 10, "2025-01-01 2025-01-15 2025-02-01", ""),
    "last-working-day.csv": ("", [148, 149, 150], 3, "2025-03-31 2025-04-30 2025-05-30", ""),
    "year-and-week.csv": ("", [420, 422, 424], 8, "2021-07-26 2021-08-02 2021-08-09", ""),
    "serial-dates.csv": ("--column Sales", *SALES, ""),
    "dotted-days.csv": ("", [210, 214, 240], 8, "2025-01-01 2025-01-02 2025-01-03", ""),
    "dotted-months.csv": ("--column Umsatz", *SALES, ""),
    "two-date-columns.csv": ("--column OBS_VALUE", *SALES, ""),
    "dot-for-missing.csv": ("", [4.2] * 3, 0.1, "2024-05-07 2024-05-08 2024-05-09", ": 3 of 90"),
    "less-than-one.csv": ("", [73.6, 75.2, 76.8], 5, "2024-02-25 2024-03-03 2024-03-10", "<1 is"),
    "minus-999.csv": ("", [21] * 3, 2, "2024-06-30", "-999"),
    "three-line-header.csv": (
        *("--column Close", [162, 162.2, 162.4], 2),
        *("2024-03-26 2024-03-27 2024-03-28", "skipped"),
    ),
    "newline-in-header.csv": ("--column 2", *SALES, ""),
    "analytics-export.csv": ("", [214, 240, 270], 8, "2024-05-30 2024-05-31 2024-06-01", "Grand"),
    "workbook.xlsx": ("", *SALES, ""),
    "utf16.txt": ("", *SALES, ""),
}
YEARS = "2024 2025 2026"
MANY = {
    "wide-years.csv": {
        "Northland": ([55, 55.5, 56], 1, YEARS),
        "Eastmark, Rep.": ([76, 76.2, 76.4], 1, YEARS),
        "Westvale": ([44, 44.8, 45.6], 1, YEARS),
    },
    "wide-ragged.csv": {
        "Y1": ([1620, 1640, 1660], 20, ""),
        "Y2": ([4640, 4625, 4610], 20, ""),
        "Y3": ([452, 460, 468], 20, ""),
    },
    "long-table.csv": {
        "north": SALES,
        "south": ([726, 729, 742], 10, MONTHS),
        "west": ([168, 175, 192], 10, MONTHS),
    },
}


@pytest.fixture
def forecast(cli):
    def call(name, horizon, options=""):
        file = FILES / f"forecast-{name}"
        code, out, error = cli("forecast", file, "--horizon", horizon, "--json", *options.split())
        assert code == 0, error
        return list(map(json.loads, out.splitlines()))

    return call


def read(text, **hints):
    return read_sequences(text, Hints(**hints), "name", "file")


def dated(dates, form="%Y-%m-%d %H:%M%z", name="date"):
    return f"{name},y\n" + "".join(f"{date:{form}},{i}\n" for i, date in enumerate(dates))


@pytest.mark.parametrize("name", CASES)
def test_one_series(forecast, name):
    options, values, tolerance, dates, warning = CASES[name]
    (result,) = forecast(name, len(values), options)
    assert result["forecast"] == pytest.approx(values, abs=tolerance)
    assert result["dates"][: len(dates.split())] == dates.split()
    assert warning in " ".join(result["warnings"]) if warning else not result["warnings"]
    assert name != "newline-in-header.csv" or result["id"] == "Sales (units)"


@pytest.mark.parametrize("name", MANY)
def test_many_series(forecast, name):
    results = forecast(name, 3)
    assert [result["id"] for result in results] == list(MANY[name])
    for result, (values, tolerance, dates) in zip(results, MANY[name].values(), strict=True):
        assert result["forecast"] == pytest.approx(values, abs=tolerance)
        assert " ".join(result["dates"] or []) == dates


FRACTIONS = [f"{5 * 2**n}/{3 ** (n + 1)}" for n in range(10)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("start", "between"),
    [("", ", "), ("", ";"), ("", "\t"), ("", " "), ("", ",\n"), ("terms\r\n", "\r\n")],
)
def test_a_list_of_fractions(tmp_path, start, between, encoding):
    (tmp_path / "terms.txt").write_bytes((start + between.join(FRACTIONS)).encode(encoding))
    (result,) = forecast_file(tmp_path / "terms.txt", 2)
    assert result.forecast == (5120 / 177147, 10240 / 531441)
    assert result.rule.startswith("a(n) = 2*a(n-1)/3, with a(1) = 5/3;")


@pytest.mark.parametrize(
    ("term", "rule"),
    [
        (lambda n: Fraction(1, n), "a(n) = 1/n;"),
        (lambda n: Fraction(n, 2 * n + 1), "a(n) = n/(2*n + 1);"),
        (lambda n: Fraction(n * n, 6), "a(n) = 1/6*n^2;"),
        (lambda n: 1 - Fraction(-1, 3) ** n, "a(n) = "),
    ],
)
def test_other_fractions_typed_or_from_python(term, rule):
    terms = list(map(term, range(1, 13)))
    for given in terms[:10], ", ".join(map(str, terms[:10])):
        result = forecast_numbers(given, 2)
        assert result.forecast == tuple(map(float, terms[10:]))
        assert result.rule.startswith(rule)


def test_the_manuals_fractions(cli):
    page = (Path(__file__).parents[2] / "docs/how-to/forecast.md").read_text(encoding="utf-8")
    (line,) = (line for line in page.splitlines() if line.startswith("outrange forecast 5/3"))
    command, _, rule = line.partition("# → ")
    assert f"Rule: {rule}," in cli(*command.split()[1:])[1]


def test_what_only_looks_like_fractions_gets_no_rule():
    assert forecast_numbers("3/7, 1/5, 8/9, 2/11, 5/6, 4/13", 1).method == "statistical"
    (series,) = read("1/2024,5,\n2/2024,7,\n3/2024,4,\n")
    assert series.values == (5, 7, 4)
    with pytest.raises(InputError, match="'1 1/2' may be one value or two"):
        forecast_numbers("1/2, 1, 1 1/2, 2")


def test_the_oeis_stripped_file(forecast):
    results = forecast("stripped", 2)
    assert [(r["id"], r["forecast"], r["warnings"]) for r in results] == [
        ("A900001", [304, 367], []),
        ("A900002", [2561, 5121], []),
    ]
    assert "3*n^2 + 4" in results[0]["rule"]


@pytest.mark.parametrize("start", ["A900003 ,", "A900003,", "A900003: ", "A900003 "])
def test_all_that_follows_an_a_number_is_a_term(start):
    (series,) = read(f"{start}3,1,4,1,5,9,")
    assert (series.id, series.values, series.warnings) == ("A900003", (3, 1, 4, 1, 5, 9), ())


def test_absent_dates_may_be_zeros(forecast):
    (series,) = read((FILES / "forecast-zeros-left-out.csv").read_text())
    assert "--absent zero" in series.warnings[0]
    (result,) = forecast("zeros-left-out.csv", 3, "--absent zero")
    assert (result["forecast"], result["lower"]) == (pytest.approx([1.7] * 3, abs=0.3), [0] * 3)
    (same,) = forecast_file(FILES / "forecast-zeros-left-out.csv", 3, absent="zero")
    assert list(same.forecast) == result["forecast"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("day,y\n2024-03-01,5\n2024-03-03,6\n2024-03-05,7\n2024-03-08,8", "5 0 6 0 7 0 0 8"),
        ("month,y\n2024-01,5\n2024-03,6\n2024-04,NA\n2024-05,7\n2024-08,8", "5 0 6 - 7 0 0 8"),
        ("n,y\n1,5\n2,6\n7,8", "5 6 0 0 0 0 8"),
        ("id,2024-03-01,2024-03-02,2024-03-05\na,5,6,7", "5 6 0 0 7"),
    ],
)
def test_most_dates_may_be_absent_zeros(text, values):
    (series,) = read(text, absent="zero")
    assert series.values == tuple(None if v == "-" else int(v) for v in values.split())


def test_a_series_in_a_long_table_has_zeros_up_to_the_tables_end():
    days = {"a": [1, 3, 5], "b": [2, 3, 4, 7], "c": [4, 4]}
    rows = "".join(f"{name},2024-03-0{day},{day}\n" for name in days for day in days[name])
    first, second, third = read("id,day,y\n" + rows, absent="zero")
    assert (first.values, second.values) == ((1, 0, 3, 0, 5, 0, 0), (2, 3, 4, 0, 0, 7))
    assert first.timeline.label(1) == second.timeline.label(1) == "2024-03-08"
    assert "repeated from line 9" in third.error


@pytest.mark.parametrize(
    ("text", "absent", "cause"),
    [
        (
            "day,y\n2024-03-01,5\n2024-03-02,6\n2024-03-03,6\n2024-03-09,7",
            "missing",
            "--absent zero",
        ),
        ("day,y\n2024-03-01,5\n2024-03-02,6\n2042-03-03,7", "zero", "mistyped date"),
        ("1,2,3,4", "zero", "--absent is for tables"),
        ("y\n5\n3\n8\n1", "zero", "Remove --absent"),
        ("1,2,3,4", "zeros", "zero"),
    ],
)
def test_absent_dates_that_cannot_be_filled_are_refused(text, absent, cause):
    with pytest.raises(InputError, match=cause):
        read(text, absent=absent)


def test_days_have_a_yearly_cycle(forecast):
    (result,) = forecast("yearly-cycle.csv", 180)
    days = pd.to_datetime(result["dates"]).day_of_year.to_numpy()
    curve = 12 + 8 * np.cos(2 * np.pi * (days - 200) / 365.25)
    assert (np.abs(curve - result["forecast"]).mean() < 1, result["seasons"]) == (True, [365])


def test_hours_have_quiet_weekends(forecast):
    (result,) = forecast("hours-and-weekends.csv", 24)
    curve = 100 + 10 * np.maximum(0, np.sin(np.pi * (np.arange(24) - 6) / 14))
    assert (np.abs(curve - result["forecast"]).mean() < 2, result["seasons"]) == (True, [24, 168])
    undated = pd.read_csv(FILES / "forecast-hours-and-weekends.csv").iloc[:, 1].to_numpy(float)
    assert find_seasons(undated, ()) == (24, 168)


def test_falling_counts_stop_at_zero(forecast):
    (result,) = forecast("counts.csv", 12)
    assert 0 <= min(result["forecast"]) <= max(result["forecast"]) <= 5
    assert (min(result["lower"]), min(result["upper"]) >= 1) == (0, True)


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f"], ids=["plain", "no-break", "narrow"])
def test_spaces_mark_thousands_or_are_refused(space):
    values = [f"{n}{space}000" for n in range(1, 6)]
    assert forecast_numbers(", ".join(values), 2).forecast == (6000, 7000)
    for between in ("\n", ", ", ";"):
        assert read(between.join(values))[0].values == (1000, 2000, 3000, 4000, 5000)
    for text in (" ".join(values), ",".join(values), "\n".join(values).replace("000", "250")):
        if space == " ":
            with pytest.raises(InputError, match=r"thousands|one number or two|or inside"):
                read(text)
        else:
            assert [value // 1000 for value in read(text)[0].values] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("header", ["Year,Sales", "Jahr;Umsatz", "n,value"])
@pytest.mark.parametrize("empty", ["", "n/a"])
def test_years_without_values_are_refused(header, empty):
    separator = ";" if ";" in header else ","
    with pytest.raises(InputError, match="no values"):
        read(header + "".join(f"\n{year}{separator}{empty}" for year in range(2015, 2025)))


def test_a_quoted_newline_stays_in_its_cell():
    text = 'date,note,y\n2024-01,"a\n\n# 7,9\n",3\n2024-02,,1\n2024-03,"x\n2024-04,b,9",4\n'
    assert read(text)[0].values == (3, 1, 4)
    with pytest.raises(InputError, match=r"line 2: .* Mend the quotes"):
        read('date,y,note\n2024-01,3,"a\n2024-02,1,\n2024-03,4,\n')


def open_at(start, frequency, keep):
    dates = pd.date_range(start, periods=900, freq=frequency, tz="Europe/Berlin")
    return dates[keep(dates)]


@pytest.mark.parametrize(
    "dates",
    [
        *(pd.date_range("2021-01-01", periods=45, freq=f) for f in ("SMS", "SME", "BMS", "BQE")),
        *(pd.date_range("2021-01-01", periods=45, freq=f) for f in ("WOM-1FRI", "4W", "bh")),
        pd.date_range("2024-03-09", periods=60, freq="h", tz="America/New_York"),
        pd.date_range("2024-11-02", periods=99, freq="30min", tz="America/New_York"),
        open_at("2024-01-01", "D", lambda d: ~d.day_of_week.isin([4, 5]))[:40],
        open_at("2024-01-01", "D", lambda d: d.day_of_week.isin([0, 2, 5]))[:20],
        open_at("2024-01-01", "D", lambda d: d.day.isin([1, 11, 21]))[:30],
        open_at("1990-01-01", "MS", lambda d: d.month.isin(range(4, 11)))[:30],
        open_at("2024-03-20", "h", lambda d: d.hour.isin([8, 13, 21]))[:50],
        open_at("2024-01-01", "h", lambda d: (d.hour > 8) & (d.hour < 18 - d.day_of_week // 5 * 5))[
            :170
        ],
    ],
    ids=range(15),
)
def test_calendars_go_on_as_they_began(dates):
    (series,) = read(dated(dates[:-5]))
    assert (series.values, series.warnings) == (tuple(range(len(dates) - 5)), ())
    for step, date in enumerate(dates[-5:], 1):
        assert date.isoformat().startswith(series.timeline.label(step))


def test_a_few_missing_days_are_no_closing_days():
    (series,) = read(dated(pd.date_range("2024-01-01", periods=28).delete([2, 9, 18])))
    assert (series.values.count(None), series.timeline.seasons[0]) == (3, 7)


@pytest.mark.parametrize(
    ("name", "form", "frequency", "following"),
    [
        ("week", "%G-W%V", "W-MON", "2021-02-22"),
        ("Woche", "KW %V/%G", "W-MON", "2021-02-22"),
        ("week", "%G%V", "W-MON", "2021-02-22"),
        ("Year,Week", "%G,%V", "W-MON", "2021-02-22"),
        ("Monat", "%m.%Y", "MS", "2022-06"),
        ("Datum", "%d. %m. %y", "D", "2020-10-21"),
        ("YEAR,MO,DY", "%Y,%m,%d", "D", "2020-10-21"),
        ("Date,Time", "%d/%m/%Y,%H:%M", "6h", "2020-10-06T00:00:00"),
        ("day", "%d %b", "2D", "2000-11-10"),
    ],
)
def test_dates_in_other_spellings(name, form, frequency, following):
    (series,) = read(dated(pd.date_range("2020-10-01", periods=20, freq=frequency), form, name))
    assert (series.values, series.timeline.label(1)) == (tuple(range(20)), following)


def test_serial_dates_may_hold_hours():
    (series,) = read("Time,y\n" + "".join(f"{45292 + i / 24:.6f},{i}\n" for i in range(30)))
    assert series.timeline.label(1) == "2024-01-02T06:00:00"


def test_only_an_autumn_night_may_repeat_an_hour():
    hours = pd.date_range("2024-11-02", periods=80, freq="30min", tz="America/New_York")
    assert "clocks change" in read(dated(hours, "%Y-%m-%d %H:%M"))[0].warnings[0]
    with pytest.raises(InputError, match="is repeated"):
        read(dated(hours.tz_localize(None) + pd.Timedelta(days=2)))


@pytest.mark.parametrize(
    ("cells", "missing"),
    [
        ("12 .. 14 11 13", 1),
        ("12 : 14 11 13", 1),
        ("-3.5 -9999 4 -12 7", 1),
        ("0 1500 -999.0 30 7", 1),
        ("21.5 999.9 19 20 22", 1),
        ("950 999 1020 1010 980", 0),
        ("-40 -99 30 -75 12", 0),
        ("9 99 999 9999 99999", 0),
    ],
)
def test_marks_for_missing_values_and_their_look_alikes(cells, missing):
    rows = "".join(f"2024-0{month},{cell}\n" for month, cell in enumerate(cells.split(), 1))
    (series,) = read("month,y\n" + rows)
    assert (series.values.count(None), bool(series.warnings)) == (missing, bool(missing))


LONG = pd.DataFrame(
    [
        (s, i, f"2024-0{m}", 100 * s + 10 * i + m)
        for m in range(1, 7)
        for s in (1, 2)
        for i in (3, 4)
    ],
    columns=["store", "item", "date", "sales"],
)
NAMED = LONG.assign(shop=LONG.store.astype(str) + "/" + LONG.item.astype(str) + "x")
WIDE = NAMED.pivot(index="date", columns="shop", values="sales")


@pytest.mark.parametrize(
    "text",
    [
        LONG.to_csv(index=False),
        NAMED[["date", "sales", "shop"]].assign(flag=[*"aab" * 8]).to_csv(index=False),
        WIDE.to_csv(),
        WIDE.T.to_csv(sep=";"),
        WIDE.T.iloc[:, ::-1].assign(note="checked").to_csv(),
    ],
    ids=["two numbers as the id", "a name as the id", "a column each", "a row each", "reversed"],
)
def test_many_series_in_any_form(text):
    found = {s.id.rstrip("x"): (s.values, s.timeline.label(1)) for s in read(text)}
    starts = {"1/3": 131, "1/4": 141, "2/3": 231, "2/4": 241}
    assert found == {name: (tuple(range(n, n + 6)), "2024-07") for name, n in starts.items()}


def test_one_bad_series_in_a_table_leaves_the_others(cli, tmp_path):
    text = LONG.to_csv(index=False).replace(",143", ",oops").replace("2024-04,234", "2024-03,234")
    (tmp_path / "long.csv").write_text(text)
    code, out, error = cli("forecast", tmp_path / "long.csv", "--horizon", 1, "--json")
    forecasts = [json.loads(line)["forecast"] for line in out.splitlines()]
    assert (code, forecasts) == (1, [[137], [], [], [247]])
    assert ("1/4: line 11: 'oops'" in error, "2024-03 is repeated" in error) == (True, True)


def test_a_second_table_is_skipped_with_a_warning():
    first = dated(pd.date_range("2024-01-01", periods=12), "%F")
    (series,) = read(first + "\n" + first.replace(",y", ",users").replace("2024", "2025"))
    assert (series.values, "users" in series.warnings[0]) == (tuple(range(12)), True)


def test_a_workbook_may_have_notes_and_a_title(tmp_path):
    table = pd.DataFrame({"Day": pd.date_range("2024-01-01", periods=9), "y": np.arange(9) / 8})
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame(["About our data"]).to_excel(
            book, sheet_name="Notes", header=False, index=False
        )
        table.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    (result,) = forecast_file(tmp_path / "a.xlsx", 1)
    assert (result.id, result.forecast, result.dates) == ("y", (1.125,), ("2024-01-10",))
    (tmp_path / "a.xlsx").write_bytes((tmp_path / "a.xlsx").read_bytes()[:900])
    with pytest.raises(InputError, match="is no workbook"):
        forecast_file(tmp_path / "a.xlsx")
