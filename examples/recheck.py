"""Recompute a cascade's two PAC-Bayes certificates from an export with rows, with NumPy alone.

The symbols are those of docs/proofs.md. It uses plain float64 and Gauss–Hermite quadrature, with no
allowance for rounding, so it comes out a hair below the figures that were reported.
"""

import json
import math
import sys

import numpy as np

GRID = np.linspace(-9, 9, 180_001)
TABLE = np.array([math.erfc(-t / math.sqrt(2)) / 2 for t in GRID])


def Phi(t: np.ndarray) -> np.ndarray:
    return np.interp(t, GRID, TABLE, left=0.0)


def unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x.astype(float), axis=1, keepdims=True)


def scores(file: dict, x: np.ndarray) -> np.ndarray:
    *hidden, last = (file[f"W{j + 1}"].astype(float) for j in range(len(file["degrees"]) + 1))
    h, gram = unit(x), np.eye(x.shape[1])
    for w, k in zip(hidden, file["degrees"], strict=True):
        w = w / math.sqrt(np.trace(w @ gram @ w.T))  # a layer's scale changes no score
        h, gram = (h @ w.T) ** k, (w @ gram @ w.T) ** k
    last = last - last.mean(axis=0) if len(last) > 1 else last
    return h @ last.T / math.sqrt(np.trace(last @ gram @ last.T))


def risk(means: np.ndarray, y: np.ndarray, t: float) -> float:
    """G(t): the mean chance that the noisy margin is at most t."""
    if means.shape[1] == 1:
        return Phi(t - (2 * y - 1) * means[:, 0]).mean()
    own = np.eye(means.shape[1], dtype=bool)[y]
    gaps = means[own][:, None] - means[~own].reshape(len(y), -1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    wins = [Phi(z + gaps - t).prod(axis=1).mean() for z in nodes]
    return 1 - np.average(wins, weights=weights)


def certificates(path: str) -> tuple[float, float]:
    """Return the network's certificate, and the randomised classifier's."""
    file = np.load(path)
    x, y, reserved = file["x"], file["y"], file["x_reserved"][:2000]
    m, r, degree = len(x), len(reserved), int(np.prod(file["degrees"]))
    s, delta = scores(file, x), file["delta"] / file["delta_divisor"]

    values, vectors = (
        a[..., ::-1] for a in np.linalg.eigh((unit(reserved) @ unit(reserved).T) ** degree)
    )
    J = min(600, 3 * r // 5)
    sigma = (values[:J] - max(values[J:].mean(), 0)) / r
    J = int(file["directions"])  # fewer, if rounding leaves the weakest in doubt
    sigma, basis = sigma[:J], vectors[:, :J] / np.sqrt(values[:J])
    z2 = ((unit(x) @ unit(reserved).T) ** degree @ basis) ** 2
    along = ((basis.T @ scores(file, reserved)) ** 2).sum(axis=1)

    def posterior(mu: float, strength: float, width: float, **_: float) -> tuple:
        tau, prior = 1 / (1 + strength * sigma), 1 + width * sigma
        spread = (tau / prior - 1 - np.log(tau / prior)).sum() * max(s.shape[1] - 1, 1) / 2
        means = mu * s / np.sqrt(1 - z2 @ (1 - tau))[:, None]
        return means, mu**2 / 2 * (1 - along @ (1 - 1 / prior)) + spread

    strengths, widths = (36, 32) if J else (1, 1)
    choices = json.loads(file["choices"].item())
    means, kl = posterior(**choices["certificate"])
    alpha, theta, h = (choices["certificate"][key] for key in ("alpha", "theta", "height"))
    alpha, root = -math.inf if alpha is None else alpha, math.sqrt(min(s.shape[1], 2))
    c = h * (1 - Phi(-theta / root) / Phi(-alpha / root))
    low, high = risk(means, y, alpha), risk(means, y, theta)
    loss = -math.log(1 - c) * low - math.log(1 - h) * (high - low)
    budget = (kl + math.log(strengths * widths * 16 * 13 * 33 / delta)) / m
    certificate = min((1 - math.exp(-loss - budget)) / c, 1)

    means, kl = posterior(**choices["randomised"])
    q, budget = risk(means, y, 0), (kl + math.log(2 * math.sqrt(m) * widths / delta)) / m
    e = np.linspace(q, 1, 100_001)[:-1]
    return certificate, e[q * np.log(q / e) + (1 - q) * np.log((1 - q) / (1 - e)) <= budget].max()


if __name__ == "__main__":
    print(*certificates(sys.argv[1]))
