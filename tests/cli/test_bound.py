import json
import math
import subprocess
import sys

import pytest

from pnnjax.cli.bound import BOUND, bound
from pnnjax.cli.flags import parse_flags
from pnnjax.errors import PnnjaxError


@pytest.fixture
def run(capsys):
    def command(line):
        bound(**parse_flags(BOUND, line.split()))
        text = capsys.readouterr().out
        return json.loads(text, parse_constant=pytest.fail) if "--json" in line else text

    return command


def test_a_sample_size_gives_the_closed_forms(run):
    report = run("--depth 5 --degree 2 --rows 1000 --json")
    printed = 8 * (math.sqrt(10 * math.log(2)) + 1) / math.sqrt(1000)
    assert report["complexity"]["printed"]["value"] == pytest.approx(printed)
    assert report["complexity"]["tightest"]["value"] == pytest.approx(0.5 / math.sqrt(1000))
    assert {rate["kind"] for rate in report["rates"].values()} == {"rate"}
    enough = report["sample_complexity"]["tightest"]["rows"]
    gap = run(f"--depth 5 --rows {enough} --json")["gap"]["tightest"]["value"]
    assert 0.0999 < gap <= 0.1


def test_the_printed_formula_is_not_shown_as_a_bound_at_p_inf(run):
    text = run("--p inf")
    line = next(line for line in text.splitlines() if "printed formula" in line)
    assert "as printed (1)" in line and "bound" not in line
    assert "(1) Failed: the proof needs p ≤ 2" in text


def test_depth_one_thousand_gives_finite_logarithms(run):
    report = run("--depth 1000 --degree 10 --json")
    assert report["complexity"]["tensor"]["value"] == pytest.approx(0.005)
    for section in ("complexity", "gap", "sample_complexity", "rates"):
        assert all(math.isfinite(result["log10"]) for result in report[section].values())


def test_what_does_not_apply_is_left_out(run):
    report = run("--p 1 --activation relu --json")
    assert "tensor" not in report["complexity"]
    assert list(report["sample_complexity"]) == ["tightest"]
    assert "No sample size with printed R" in report["notes"][0]


def test_data_adds_an_estimate_below_the_bounds(run):
    report = run("--data digits --rows 200 --depth 2 --json")
    estimate, tensor = (report["complexity"][key]["value"] for key in ("estimate", "tensor"))
    assert (report["rows"], report["outputs"]) == (200, 10)
    assert 0.2 * tensor < estimate < tensor == pytest.approx(0.5 / math.sqrt(200), rel=1e-4)


def test_data_at_p_2_adds_the_fourth_moment_above_both_estimates(run):
    report = run("--data digits --rows 200 --depth 4 --draws 8 --json")
    keys = ("estimate", "upper_estimate", "fourth_moment", "tensor")
    values = [report["complexity"][key]["value"] for key in keys]
    assert values == sorted(values)
    assert report["gap"]["fourth_moment"]["kind"] == "bound"
    assert "fourth_moment" not in run("--data wine --p 3 --draws 0 --json")["complexity"]


def test_regression_data_gets_no_margin_bound(run):
    assert run("--data diabetes --draws 0 --json")["gap"] == {}


@pytest.mark.parametrize(
    "line",
    [
        "--depth 0",
        "--degree 1",
        "--p 0.5",
        "--p nan",
        "--rows 0",
        "--delta 1",
        "--epsilon 0",
        "--draws 8",
        "--data digits --features 3",
    ],
)
def test_bad_options_are_refused(run, line):
    with pytest.raises(PnnjaxError):
        run(line)


def test_without_data_nothing_heavy_is_imported():
    code = (
        "import sys; from pnnjax.cli.bound import bound; bound(json=True); "
        "sys.exit(str({'jax', 'flax', 'sklearn', 'pandas'} & set(sys.modules) or '') or None)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
