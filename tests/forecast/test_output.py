"""What `forecast` prints and writes, and what it takes from a run's folder."""

import json
import shutil
from decimal import Decimal
from math import gcd, isqrt

import pytest

import outrange
from outrange import Forecast, InputError
from outrange.forecast.hybrid import SHIPPED
from outrange.forecast.output import describe
from outrange.forecast.rules import arithmetic


def test_no_bound_is_a_zero_with_an_exponent(cli):
    code, out, _ = cli("forecast", "8e2,6e4,4e8,2e16,9e32,7e64,5e128,3e256,1e512,8e1024")
    lower = [line.split()[2] for line in out.splitlines() if line.lstrip().startswith("+")]
    assert (code, len(lower)) == (0, 5)
    assert all(bound == "0" or Decimal(bound) for bound in lower)


@pytest.mark.parametrize(
    ("row", "printed"),
    [
        ((10**30, 0, 2 * 10**40), ["1.00e+30", "0", "2.00e+40"]),
        ((-(10**30), -(2 * 10**40), -12345), ["-1.00e+30", "-2.00e+40", "-12345"]),
        ((0, -(10**20), 10**20), ["0", "-1.00e+20", "1.00e+20"]),
        ((2e-12, 0.0, 5e-12), ["2.00e-12", "0", "5.00e-12"]),
        ((1e-17, -1.5, 1.5), ["0.00", "-1.50", "1.50"]),
    ],
)
def test_values_near_zero_are_zero_or_their_own_digits(row, printed):
    value, lower, upper = ((number,) for number in row)
    text = describe(Forecast("a", value, lower=lower, upper=upper, level=0.9))
    assert text.splitlines()[1].split()[1:] == printed


def test_a_plot_replaces_only_an_unedited_plot(cli, tmp_path):
    plot = tmp_path / "a.svg"
    plot.touch()  # as mkstemp leaves it
    assert cli("forecast", "1,2,3,4,5", "--plot", plot)[0] == 0
    first = plot.read_text()
    assert cli("forecast", "2,4,6,8,10", "--plot", plot)[0] == 0
    assert plot.read_text() != first
    plot.write_text(edited := plot.read_text() + "<!-- mine -->")
    code, out, errors = cli("forecast", "1,2,3,4,5", "--plot", plot)
    assert (code, out, "was edited" in errors) == (2, "", True)
    with pytest.raises(InputError, match="was edited"):
        outrange.plot_forecasts(outrange.forecast_numbers([1, 2, 3, 4, 5]), plot)
    assert plot.read_text() == edited


def test_a_read_only_folder_is_named_before_the_work(cli, tmp_path):
    (tmp_path / "plots").mkdir(0o555)
    code, out, errors = cli("forecast", "1,2,3,4,5", "--plot", tmp_path / "plots" / "a.png")
    assert (code, out, "a.png: its folder is read-only" in errors) == (2, "", True)


@pytest.mark.parametrize("part", ["task", "model"])
@pytest.mark.parametrize("name", ["{}/planted.py:Mine", "planted:Mine", None])
def test_nothing_that_a_run_names_or_holds_is_run(cli, tmp_path, monkeypatch, part, name):
    run = shutil.copytree(SHIPPED, tmp_path / "run")
    (run / "sources").mkdir()
    for folder in run, run / "sources":
        (folder / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = json.loads((run / "config.json").read_text())
    config[part]["name"] = name.format(run) if name else config[part]["name"]
    (run / "config.json").write_text(json.dumps(config))
    monkeypatch.chdir(run)
    code, _, _ = cli("forecast", *range(30), "--method", "hybrid", "--run", run)
    assert (code, (tmp_path / "ran").exists()) == (2 if name else 0, False)


def test_number_theory_agrees_with_the_definitions():
    for n in range(1, 200):
        divisors = [d for d in range(1, n + 1) if n % d == 0]
        assert arithmetic.totient(n) == sum(gcd(n, k) == 1 for k in range(n))
        assert arithmetic.divisor_sum(n) == sum(divisors)
        assert arithmetic.FACTOR_FUNCTIONS["count_of_divisors({})"](n) == len(divisors)
        assert sum(map(arithmetic.FACTOR_FUNCTIONS["moebius({})"], divisors)) == (n == 1)
    primes = [n for n in range(2, 9000) if all(n % d for d in range(2, isqrt(n) + 1))]
    assert [arithmetic.nth_prime(n) for n in range(1, len(primes) + 1)] == primes
