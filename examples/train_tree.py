"""Trains a tree network to evaluate formulas of `not`, `and` and `or`, which it sees only as trees of symbols.

The model is written one node at a time. batonvm differentiates it, and batches its products across each step's trees.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

import batonvm
import numpy as np
from rich.progress import track

FALSE, TRUE, NOT, AND, OR = range(5)
WIDTH, BATCH, RATE = 64, 32, 1.0


@dataclass(frozen=True)
class Formula:
    symbol: int
    parts: list[Formula]


def random_formula(random: np.random.Generator, depth: int) -> tuple[Formula, bool]:
    """With its truth."""
    symbol = int(random.integers(NOT, OR + 1) if depth else random.integers(NOT))
    count = 0 if symbol < NOT else 1 if symbol == NOT else random.integers(2, 4)
    made = [random_formula(random, int(random.integers(depth))) for _ in range(count)]
    truths = [truth for _, truth in made]
    truth = [False, True, not any(truths), all(truths), any(truths)][symbol]
    return Formula(symbol, [part for part, _ in made]), truth


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def encode(weights: dict[str, np.ndarray], formula: Formula) -> np.ndarray:
    gates = weights["symbols"][formula.symbol]
    for part in formula.parts:
        gates = gates + weights["parts"] @ encode(weights, part)
    keep, new = np.split(gates, 2)
    return sigmoid(keep) * np.tanh(new)


def loss(weights: dict[str, np.ndarray], batch: list[tuple[Formula, bool]]) -> np.floating:
    scores = np.array([weights["truth"] @ encode(weights, formula) for formula, _ in batch])
    return np.log1p(np.exp(np.where([truth for _, truth in batch], -scores, scores))).mean()


@batonvm.jit
def step(weights: dict[str, np.ndarray], batch: list[tuple[Formula, bool]]) -> np.floating:
    value, gradient = batonvm.value_and_grad(loss)(weights, batch)
    for name in weights:
        weights[name] -= RATE * gradient[name]
    return value


def train(steps: int) -> list[float]:
    random = np.random.default_rng(0)
    shapes = {"symbols": (5, 2 * WIDTH), "parts": (2 * WIDTH, WIDTH), "truth": (WIDTH,)}
    weights = {name: random.normal(0, 0.1, shape).astype("float32") for name, shape in shapes.items()}
    weights["symbols"] *= 10
    batches = ([random_formula(random, 3) for _ in range(BATCH)] for _ in range(steps))
    return [float(step(weights, batch)) for batch in track(batches, "Training", total=steps, transient=True)]


if __name__ == "__main__":
    losses = train(int(sys.argv[1]) if sys.argv[1:] else 2000)
    print(f"the loss fell from {np.mean(losses[:20]):.3f} to {np.mean(losses[-20:]):.3f}")
