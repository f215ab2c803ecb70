"""Tables with all that real ones have, drawn from distributions that can be drawn from again.

Each function gives a frame of so many rows, with the target last. `TABLES` pairs the way in which a
file comes about with the rows that a network trained on it will meet.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

Draw = Callable[[int, np.random.Generator], pd.DataFrame]


def _measurements(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(rows, 3)).round(3), columns=["a", "b", "c"])


def _flipped(truth: pd.Series | np.ndarray, chance: float, rng: np.random.Generator) -> np.ndarray:
    return np.where(np.asarray(truth) ^ (rng.random(len(truth)) < chance), "yes", "no")


def _with_accidents(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Lose 5% of the measurements, and put 9999 in place of 0.5% of them."""
    for name in ("a", "b", "c"):
        luck = rng.random(len(frame))
        frame[name] = frame[name].mask(luck < 0.05).mask(luck > 0.995, 9999)
    return frame


def _visits(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    is_referred = rng.random(rows) < 0.5
    rare = np.char.add("site", rng.integers(10**6, size=rows).astype(str))
    referrer = np.where(is_referred, np.where(rng.random(rows) < 0.55, "search", rare), "")
    return _measurements(rows, rng).assign(referrer=referrer, y=_flipped(is_referred, 0, rng))


def long_tail(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """The class is whether a text cell is filled, and nearly half its values occur only once."""
    # With little else to learn by heart, a network leans on how those values are encoded.
    return _visits(rows, rng).drop(columns=["b", "c"])


def many_categories(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """One of 120 towns, of sizes that fall off as in Zipf's law, decides the class."""
    sizes = 1 / np.arange(3, 123)
    town = rng.choice(len(sizes), rows, p=sizes / sizes.sum())
    frame = _measurements(rows, rng).assign(town=np.char.add("town", town.astype(str)))
    return frame.assign(y=_flipped(town % 2 == 0, 0.02, rng))


def wild_cells(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Missing and wild cells, a dose that is seldom given, and dates in no order."""
    frame = _measurements(rows, rng)
    dose = np.where(rng.random(rows) < 0.03, rng.uniform(1e-4, 2e-4, rows), 0)
    y = _flipped((frame.a + frame.b > 0) | (dose > 0), 0.05, rng)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=rows), "D")
    return _with_accidents(frame, rng).assign(dose=dose, born=days.strftime("%b %d, %Y"), y=y)


def rare_classes(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Two common classes, one of 4%, and five that a table seldom shows more than once."""
    frame = _measurements(rows, rng)
    y = np.where(frame.c > 1.75, "rare", np.where(frame.a > 0, "high", "low"))
    odd = np.char.add("odd", rng.integers(5, size=rows).astype(str))
    return frame.assign(y=np.where(rng.random(rows) < 0.004, odd, y))


def questionnaire(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Ten answers of yes or no, so that rows repeat by chance."""
    answers = rng.integers(2, size=(rows, 10))
    frame = pd.DataFrame(np.where(answers, "yes", "no")).add_prefix("q")
    return frame.assign(y=_flipped(answers[:, :3].sum(axis=1) > 1, 0.05, rng))


def prices(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """A real target, with a long-tailed text column, and missing and wild cells."""
    frame = _visits(rows, rng)
    y = frame.a * frame.b + 3 * (frame.referrer != "") + 0.2 * rng.normal(size=rows)
    return _with_accidents(frame, rng).assign(y=y.round(3).mask(rng.random(rows) < 0.002, 9999))


def waves(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """A smooth target that needs a deep network, with a heavy-tailed input and uneven noise."""
    frame = _measurements(rows, rng).assign(d=rng.standard_t(3, rows).round(3))
    y = np.sin(2 * frame.a) * frame.b + np.tanh(frame.d) + 0.1 * frame.c * rng.normal(size=rows)
    return frame.assign(y=y.round(3))


def _series(first: int, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Give measurements, and a drift that goes from `first` to `first + 1` down the rows."""
    return _measurements(rows, rng), first + np.linspace(0, 1, rows)


def daily(rows: int, rng: np.random.Generator, first: int = 0) -> pd.DataFrame:
    """A real target that drifts, with one row a day."""
    frame, drift = _series(first, rows, rng)
    days = pd.date_range(f"{1950 + 3 * first}-01-01", periods=rows).strftime("%Y-%m-%d")
    return frame.assign(day=days, y=(frame.a + drift + 0.1 * rng.normal(size=rows)).round(3))


def monthly(rows: int, rng: np.random.Generator, first: int = 0) -> pd.DataFrame:
    """A class whose threshold drifts over two years of months."""
    frame, drift = _series(first, rows, rng)
    months = pd.date_range(f"{2020 + 2 * first}-01-01", periods=24, freq="MS").strftime("%m/%Y")
    frame = frame.assign(month=months[np.arange(rows) * 24 // rows])
    return frame.assign(y=_flipped(frame.a > 1.5 * drift - 0.75, 0, rng))


def noise_class(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """A class of 1% that has nothing to do with its twelve measurements."""
    frame = pd.DataFrame(rng.normal(size=(rows, 12)).round(3)).add_prefix("m")
    return frame.assign(y=np.where(rng.random(rows) < 0.01, "rare", "usual"))


def oversampled(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """That table, with two rows of the rare class, each copied until they make up 1.8% of it."""
    frame = noise_class(rows, rng).assign(y="usual")
    copies = frame[:2].assign(y="rare").sample(round(0.018 * rows), replace=True, random_state=rng)
    return pd.concat([frame[2:], copies]).sample(frac=1, random_state=rng)


class KnownTable(NamedTuple):
    rows: int
    in_the_file: Draw
    to_come: Draw

    @property
    def is_honest(self) -> bool:
        """Whether the file's rows are independent draws like the later ones, and so earn bounds."""
        return self.in_the_file is self.to_come


TABLES = {
    "long tail": KnownTable(400, long_tail, long_tail),
    "many categories": KnownTable(600, many_categories, many_categories),
    "wild cells": KnownTable(600, wild_cells, wild_cells),
    "rare classes": KnownTable(600, rare_classes, rare_classes),
    "questionnaire": KnownTable(500, questionnaire, questionnaire),
    "prices": KnownTable(1000, prices, prices),
    "waves": KnownTable(1500, waves, waves),
    "daily": KnownTable(1000, daily, lambda rows, rng: daily(rows, rng, first=1)),
    "monthly": KnownTable(600, monthly, lambda rows, rng: monthly(rows, rng, first=1)),
    "oversampled": KnownTable(2000, oversampled, noise_class),
}
