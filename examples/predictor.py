"""Predict from a plain export with NumPy alone.

It suits a classifier without convolutions or sums, whose `features` are none or sqrt. It takes
images, or a table's rows with their input columns in the training order and None or NaN for each
missing value. A category must be spelt as the file lists it.
"""

import json

import numpy as np


def predict(path: str, raw: np.ndarray) -> np.ndarray:
    about = json.loads((file := np.load(path))["predictor"].item())
    rules, fitted, columns = about["encoding"]["columns"], about["input_map"], []
    for rule, cells in zip(rules, np.array(raw, object).T, strict=False):
        if rule["kind"] == "number":
            columns.append(np.nan_to_num(cells.astype(float), nan=rule["fill"]))
        columns += [cells.astype(str) == category for category in rule["categories"]]
    z = np.array(columns, float).T if rules else np.array(raw, float).reshape(len(raw), -1)
    z = {"none": z, "sqrt": np.sign(z) * abs(z) ** 0.5}[fitted["features"]] - fitted["centre"]
    z /= fitted["scale"] or np.linalg.norm(z, axis=1, keepdims=True)
    h = [np.c_[z * (1 - fitted["constant"] ** 2) ** 0.5, np.full(len(z), fitted["constant"])]]
    for name, (a, *b), matrix, k, activation, _ in about["steps"]:
        t = {"power": h[a], "abs": abs(h[a]), "relu": h[a].clip(0)}[activation] ** k
        t = t @ file[f"W{matrix + 1}"].T if name == "linear" else t * (h[b[0]] if b else 1)
        h.append(t / abs(t).max(axis=1, keepdims=True).clip(1e-300))  # the scale changes no class
    chosen = h[-1].argmax(axis=1) if h[-1].shape[1] > 1 else (h[-1][:, 0] > 0) * 1
    return np.array(about["encoding"]["classes"])[chosen]
