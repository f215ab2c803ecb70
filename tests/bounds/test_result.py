import json
import math

import numpy as np
import pytest

from pnnjax.bounds import Result, format_log
from pnnjax.errors import PnnjaxError

LN10 = math.log(10)


@pytest.mark.parametrize(
    ("log_value", "text"),
    [
        (0.0, "1"),
        (math.log(0.015811), "0.0158"),
        (1500 * LN10 + math.log(3.2), "3.2e+1500"),
        (-1500 * LN10 + math.log(9.9999), "1e-1499"),
        (-1e20 * LN10, "10^(-1e+20)"),
        (-math.inf, "0"),
    ],
)
def test_numbers_print_at_any_magnitude(log_value, text):
    assert format_log(log_value) == text


@pytest.mark.parametrize(
    ("log_value", "value"), [(0.0, 1.0), (-math.inf, 0.0), (5000.0, None), (-5000.0, None)]
)
def test_records_are_strict_json_and_round_trip(log_value, value):
    result = Result("r", np.float32(log_value), "rate", "s", ("why",), delta=0.05, rows=np.int64(3))
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert record["value"] == value
    assert Result.from_dict(record) == result


def test_float_never_turns_a_positive_number_into_zero_or_infinity():
    assert 0 < float(Result("r", -5000.0, "bound", "s")) < 1e-300
    for result in (Result("r", 5000.0, "bound", "s"), Result("r", -5000.0, "estimate", "s")):
        with pytest.raises(PnnjaxError, match="log_value"):
            float(result)


@pytest.mark.parametrize(
    "arguments",
    [
        (0.0, "bound", "s", ("p > 2",)),
        (math.nan, "bound", "s"),
        (math.inf, "rate", "s"),
        (0.0, "guess", "s"),
    ],
)
def test_a_dishonest_result_cannot_be_built(arguments):
    with pytest.raises(PnnjaxError):
        Result("r", *arguments)


def test_text_and_html_show_the_kind_and_what_failed():
    result = Result("r", 0.0, "as printed", "Theorem 4.3", ("p < 2",))
    assert str(result) == "r: 1 [as printed; Theorem 4.3; failed: p < 2]"
    assert "as printed; Theorem 4.3; failed: p &lt; 2" in result._repr_html_()


@pytest.mark.parametrize(
    ("log_value", "text"),
    [
        (math.log(0.0158114), "0.01582"),
        (math.log(0.05), "0.05"),
        (math.log(9323), "9323"),
        (math.log(9.9991) + 1500 * math.log(10), "1e+1501"),
        (math.log(1.0001) - 1500 * math.log(10), "1.001e-1500"),
    ],
)
def test_a_printed_bound_is_rounded_up(log_value, text):
    assert Result("R", log_value, "bound", "a test").text == text
