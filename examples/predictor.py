"""Predict from a plain export with NumPy alone.

It suits a classifier without convolutions or sums, whose `features` are none or sqrt. It takes
images, or a table's rows with their input columns in the training order and None or NaN for each
missing value. A category that the file lists must be spelt as it is there, and one that is a whole
number without a point or leading zeros.
"""

import hashlib
import json
import re
import unicodedata

import numpy as np


def category_inputs(rule: dict, cell: object) -> np.ndarray:
    """One input for each named value and, with codes, one for any other value and its code."""
    named, length = [str(cell) == name for name in rule["categories"]], rule.get("code_length", 0)
    if not length or any(named) or cell is None or cell != cell:
        return np.r_[named, np.zeros(length + bool(length))]
    text = str(cell)
    if not rule["keeps_spellings"]:  # Drop the case, Latin accents, separators and a final period.
        text = unicodedata.normalize("NFKD", text.casefold())
        text = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", text).strip()
        text = re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W_])", "", text).rstrip(".")
    digest = hashlib.shake_128(text.encode()).digest(length // 8)
    signs = 2.0 * np.unpackbits(np.frombuffer(digest, np.uint8)) - 1
    return np.r_[named, 1, signs / length**0.5]


def network_inputs(about: dict, raw: np.ndarray) -> np.ndarray:
    rules, fitted, columns = about["encoding"]["columns"], about["input_map"], []
    for rule, cells in zip(rules, np.array(raw, object).T, strict=False):
        if rule["kind"] == "number":
            columns.append(np.nan_to_num(cells.astype(float), nan=rule["fill"]))
        elif rule["kind"] == "category":
            columns.append([category_inputs(rule, cell) for cell in cells])
    x = np.column_stack(columns) if rules else np.array(raw, float).reshape(len(raw), -1)
    x = {"none": x, "sqrt": np.sign(x) * abs(x) ** 0.5}[fitted["features"]]
    z = x.clip(*fitted.get("limits") or (-np.inf, np.inf)) - fitted["centre"]
    z = np.where(fitted.get("signed") or False, np.sign(x - fitted["centre"]), z)
    z /= fitted["scale"] or np.linalg.norm(z, axis=1, keepdims=True)
    return np.c_[z * (1 - fitted["constant"] ** 2) ** 0.5, np.full(len(z), fitted["constant"])]


def predict(path: str, raw: np.ndarray) -> np.ndarray:
    about = json.loads((file := np.load(path))["predictor"].item())
    h = [network_inputs(about, raw)]
    for name, (a, *b), matrix, k, activation, _ in about["steps"]:
        t = {"power": h[a], "abs": abs(h[a]), "relu": h[a].clip(0)}[activation] ** k
        t = t @ file[f"W{matrix + 1}"].T if name == "linear" else t * (h[b[0]] if b else 1)
        h.append(t / abs(t).max(axis=1, keepdims=True).clip(1e-300))  # the scale changes no class
    chosen = h[-1].argmax(axis=1) if h[-1].shape[1] > 1 else (h[-1][:, 0] > 0) * 1
    return np.array(about["encoding"]["classes"])[chosen]
