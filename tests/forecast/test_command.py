"""`outrange forecast`, and its Python calls."""

import csv
import io
import json
import math
import shutil
import subprocess
import sys
from decimal import Decimal
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

import outrange
from outrange.forecast.hybrid import SHIPPED, load_hybrid
from outrange.tasks.numeric.task import WINDOW

NOISY = [round(10 + value, 2) for value in np.random.default_rng(0).normal(size=36).tolist()]
PRIMES = [n for n in range(1000, 1300) if all(n % d for d in range(2, n))]


def typed(values):
    return ",".join(map(str, values))


def iterate(step, *start):
    values = list(start)
    while len(values) < 35:
        values.append(step(values))
    return values


@pytest.fixture
def forecast(cli):
    def call(*arguments):
        code, out, error = cli("forecast", *arguments, "--json")
        assert code == 0, error
        return json.loads(out)

    return call


def test_primes_are_continued_with_their_rule(cli):
    code, out, error = cli("forecast", "2,3,5,7,11,13,17,19", "--horizon", 3)
    assert (code, out.splitlines()[0], error) == (0, "23, 29, 31", "")
    assert "prime" in out.splitlines()[1]


@pytest.mark.parametrize(
    "values",
    [
        [-417] * 35,
        [0] * 35,
        [0.1] * 35,
        [-13 * n + 58 for n in range(35)],
        [4 * n * n - 17 * n - 93 for n in range(35)],
        [math.log(n + 37) for n in range(35)],
        PRIMES[:35],
        iterate(lambda a: 3 * a[-1] + 1 if a[-1] % 2 else a[-1] // 2, 4591),
        iterate(lambda a: a[-1] + a[-2], 7, 3),
        [-31.7 * (-1.37) ** n for n in range(35)],
        [10**300 + n * n for n in range(35)],
    ],
)
def test_families_without_noise_are_continued_exactly(forecast, values):
    result = forecast(typed(values[:30]))
    expected = values[30:]
    if isinstance(values[0], float):
        expected = pytest.approx(expected, rel=1e-6)
    assert (result["forecast"], result["method"], result["lower"]) == (expected, "rule", None)
    assert result["rule"]


def test_integers_pass_pythons_digit_limit(cli):
    numbers = [f"1{'0' * 5000}{n}" for n in range(7)]
    out = cli("forecast", *numbers[:6], "--horizon", 1, "--json")[1]
    assert json.loads(out, parse_int=str)["forecast"] == numbers[6:]
    assert cli("forecast", *numbers[:6], "--horizon", 1)[1].split()[0] == numbers[6]


def test_every_way_in_gives_the_same_forecast(forecast, monkeypatch, tmp_path):
    values, expected = [-3, -1, 1, 3, 5, 7], [9, 11, 13, 15, 17]
    file = tmp_path / "mine.txt"
    file.write_text("\r\n".join(map(str, values)), "utf-8-sig")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    for arguments in ([typed(values)], values, [file], []):
        assert forecast(*arguments)["forecast"] == expected
    for given in (values, np.array(values), typed(values), map(Decimal, values)):
        assert list(outrange.forecast_numbers(given).forecast) == expected
    (result,) = outrange.forecast_file(file, 2)
    assert (result.id, result.forecast) == ("mine", (9, 11))


def test_an_estimate_has_intervals_and_is_no_rule(cli, forecast):
    wide, narrow = (forecast(typed(NOISY[:12]), "--level", level) for level in (0.95, 0.5))
    assert (wide["rule"], wide["method"], narrow["level"]) == (None, "statistical", 0.5)
    assert wide["lower"][0] < narrow["lower"][0] < wide["forecast"][0] < narrow["upper"][0]
    text = cli("forecast", typed(NOISY[:12]))[1]
    assert ("estimate" in text, "rule" in text.lower()) == (True, False)
    shown = [float(cell) for cell in text.splitlines()[1].split()[1:]]
    assert shown == pytest.approx([wide[k][0] for k in ("forecast", "lower", "upper")], abs=0.01)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("1,2,3", [4, 5]),
        ("2,4,8", [16, 32]),
        ("100,50,25", [12.5, 6.25]),
        ("1,4,9,16", [25, 36]),
        ("1,1,2,3,5", [8, 13]),
        ("0,1,0,1", [0, 1]),
    ],
)
def test_a_short_pattern_is_followed_but_is_no_rule(forecast, values, expected):
    result = forecast(values, "--horizon", 2)
    assert (result["forecast"], result["rule"]) == (expected, None)
    assert "too little evidence" in result["warnings"][0]
    for value in (expected[0], float(values.rpartition(",")[2])):
        assert result["lower"][0] <= value < result["upper"][0]


def test_a_pattern_may_cross_zero():
    assert outrange.forecast_numbers([9, 6, 3], 2).forecast == (0, -3)


def test_a_pattern_that_grows_too_large_is_dropped():
    result = outrange.forecast_numbers("1,1e400,1e800", 100, method="statistical")
    assert "equal ratios" not in result.models


@pytest.mark.parametrize("method", ["auto", "rule"])
def test_a_rule_that_outgrows_the_horizon_says_so(forecast, method):
    result = forecast("2,3,7,43,1807,3263443", "--horizon", 30, "--method", method)
    assert (result["rule"], "shorter --horizon" in result["warnings"][0]) == (None, True)


@pytest.mark.parametrize(
    "values", [{1: 5, 2: 9}, {1, 4, 9}, b"1,2,3", pd.DataFrame([[5, 9, 4], [1, 7, 2]])]
)
def test_keys_and_column_names_are_not_taken_for_values(values):
    with pytest.raises(outrange.InputError, match="Give a list or a column"):
        outrange.forecast_numbers(values)


def test_each_method_does_its_own_work(forecast):
    line = forecast("1,2,3,4,5,6", "--method", "statistical", "--horizon", 2)
    assert (line["forecast"], line["rule"], line["method"]) == ([7, 8], None, "statistical")
    none = forecast(typed(NOISY), "--method", "rule")
    assert (none["forecast"], none["rule"], "none was found" in none["warnings"][0]) == (
        [],
        None,
        1,
    )
    for count in (30, 36):
        hybrid = forecast(typed(NOISY[:count]), "--method", "hybrid")
        expected = load_hybrid().forecast(np.array([NOISY[:count]]), 5)[0]
        assert (hybrid["method"], hybrid["rule"]) == ("hybrid", None)
        assert hybrid["forecast"] == pytest.approx(expected, rel=1e-5)
        assert (hybrid["lower"] < hybrid["upper"], bool(hybrid["warnings"])) == (True, count == 30)
    assert load_hybrid().window == WINDOW


def test_a_users_run_replaces_the_shipped_model(forecast, tmp_path):
    run = shutil.copytree(SHIPPED, tmp_path / "run")
    (weights,) = run.glob("*.safetensors")
    save_file({name: tensor / 2 for name, tensor in load_file(weights).items()}, tmp_path / "half")
    (tmp_path / "half").replace(weights)
    arguments = (typed(NOISY), "--method", "hybrid")
    assert forecast(*arguments, "--run", run)["forecast"] != forecast(*arguments)["forecast"]


def test_the_season_is_found_or_given(forecast):
    values = [value + 20 * (n % 5 == 0) for n, value in enumerate(NOISY[:25])]
    found, without = forecast(typed(values)), forecast(typed(values), "--season", 1)
    assert (found["season"], without["season"]) == (5, None)
    assert found["forecast"] == pytest.approx([30, 10, 10, 10, 10], abs=2)


def test_dates_give_the_season_and_gaps_a_warning(cli, tmp_path):
    rows = [f"{2020 + n // 4}-Q{1 + n % 4};7;{n + 9 * (n % 4 == 1)},5" for n in range(20)]
    del rows[9]
    file = tmp_path / "sales.csv"
    file.write_text("\n".join(["Sales", "Quarter;Shops;Sales", *reversed(rows)]))
    code, out, error = cli("forecast", file, "--column", "sales", "--horizon", 2, "--json")
    result = json.loads(out)
    assert (code, result["id"], result["season"], result["rule"]) == (0, "Sales", 4, None)
    assert result["dates"] == ["2025-01", "2025-04"]
    assert result["forecast"] == pytest.approx([20.5, 30.5])
    assert "interpolated: 1 of 20, the first at 2022-04" in error


def test_one_bad_sequence_does_not_stop_the_rest(cli, tmp_path):
    lines = [f"linear,1,{typed(range(n, n + 8))}" for n in range(200)]
    lines[70], lines[90] = "linear,1,4,NaN,6,7", "linear,1,4"
    (tmp_path / "many.csv").write_text("\n".join(lines))
    code, out, error = cli("forecast", tmp_path / "many.csv", "--horizon", 1, "--json")
    results = [json.loads(line) for line in out.splitlines()]
    expected = [[] if n in (70, 90) else [n + 8] for n in range(200)]
    assert (code, [result["forecast"] for result in results]) == (1, expected)
    assert "many.csv: line 71: value 2: 'NaN'" in error
    assert "line 91: one value is too few" in results[90]["error"]


def test_a_terminal_shows_progress_and_keeps_the_results_apart(cli, monkeypatch, tmp_path):
    (tmp_path / "many.jsonl").write_text("[1, 2, 3, 4]\n[2, 4, 6, 8]\n[3, 6, 9, 12]\n")
    arguments = ("forecast", tmp_path / "many.jsonl", "--json")
    code, out, error = cli(*arguments)
    assert (code, len(out.splitlines()), error) == (0, 3, "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, with_bar, bar = cli(*arguments)
    assert (with_bar, "3/3" in bar) == (out, True)


def test_a_plot_keeps_users_text_as_text(cli, tmp_path):
    name = "$x^ <script>$"
    rows = [
        {"id": name, "terms": NOISY[:9]},
        {"id": "大\x01\ud83d", "terms": [10**400 + n for n in range(9)]},
    ]
    (tmp_path / "two.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert cli("forecast", tmp_path / "two.jsonl", "--plot", tmp_path / "two.svg")[0] == 0
    texts = {element.text for element in ElementTree.parse(tmp_path / "two.svg").iter()}
    assert {name, "estimate", "95% interval", "by the rule"} <= texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("7", "one value is too few"),
        ("1,nan,3", "value 2: 'nan' is not a number"),
        ("1 2 three", "value 3: 'three' is not a number"),
        ("absent.csv", "cannot read absent.csv"),
        ("1,2,3 --horizn 2", "no option --horizn"),
        ("1,2,3 --horizon 0", "Ask for 1 to 1,000"),
        ("1,2,3 --method rules", "Did you mean 'rule'?"),
        ("1,2,3 --method hybrid", "needs 30 values"),
        ("1,2,3 --level 95", "such as 0.95"),
        ("1,2,3 --level 0.9999999999999999", "up to 0.999999"),
        ("1,000,2,000,3,000,4,000", "mark thousands"),
        ("1,2,3 --season 0", "1 for none"),
        ("1,2,3 --column a", "--column is for tables"),
        ("1,2,3 --decimal dot", "Choose from: point, comma"),
        ("1,2,3 --run .", "is not a run"),
        ("1,2,3 --run . --method rule", "Remove --run"),
        ("1,2,3 --plot a.txt", ".png"),
        ("1,2,3 --plot no/a.png", "a folder that exists"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, monkeypatch, tmp_path, arguments, message):
    monkeypatch.chdir(tmp_path)
    code, out, error = cli("forecast", *arguments.split())
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error


def test_a_rule_needs_no_heavy_import():
    traced = [sys.executable, "-X", "importtime", "-m", "outrange", "forecast", "1,4,9,16,25,36"]
    log = subprocess.run(traced, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "statsmodels", "numba", "pandas", "matplotlib"}


def test_real_series_beat_the_seasonal_naive_forecast(outside_data, tmp_path):
    scores = []
    for name, column in [
        ("airline-passengers.csv", "Passengers"),
        ("monthly-shampoo-sales.csv", "Sales"),
        ("co2-mm-mlo.csv", "Average"),
    ]:
        lines = (outside_data / "series" / name).read_text().splitlines()
        header, *rows = csv.reader(lines)
        values = np.array([float(row[header.index(column)]) for row in rows])
        (tmp_path / name).write_text("\n".join(lines[:-12]))
        (result,) = outrange.forecast_file(tmp_path / name, 12, column=column)
        assert list(map(float, result.past.values)) == list(values[:-12])
        assert bool(result.warnings) == (column == "Average")
        error = np.abs(values[-12:] - result.forecast).mean()
        assert error < np.abs(values[-12:] - values[-24:-12]).mean()
        scores.append(error / np.abs(values[12:-12] - values[:-24]).mean())
    assert np.mean(scores) <= 0.9  # AutoARIMA's
