"""Scalar loops over arrays, in the Python that both `batonvm.jit` and Numba take. `CASES` has their arguments."""

import numpy as np


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a) + 1):
        table[i, 0] = i
    for j in range(len(b) + 1):
        table[0, j] = j
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[len(a), len(b)]


def sieve(n):
    is_prime = np.ones(n + 1, np.bool_)
    count = 0
    for i in range(2, n + 1):
        if is_prime[i]:
            count += 1
            for j in range(i * i, n + 1, i):
                is_prime[j] = False
    return count


def stencil(grid, steps):
    new = grid.copy()
    for _ in range(steps):
        for i in range(1, grid.shape[0] - 1):
            for j in range(1, grid.shape[1] - 1):
                new[i, j] = 0.25 * (grid[i - 1, j] + grid[i + 1, j] + grid[i, j - 1] + grid[i, j + 1])
        grid, new = new, grid
    return grid[1, 1]


def insertion_sort(values):
    values = values.copy()
    for i in range(1, len(values)):
        item, j = values[i], i - 1
        while j >= 0 and values[j] > item:
            values[j + 1] = values[j]
            j -= 1
        values[j + 1] = item
    return values[0]


def histogram(samples, bins):
    counts = np.zeros(bins, np.int64)
    for x in samples:
        counts[int(x * bins)] += 1
    return counts


def matrix_product(a, b):
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
    return out


def nearest(points):
    best = np.inf
    for i in range(len(points)):
        for j in range(i):
            total = 0.0
            for k in range(points.shape[1]):
                total += (points[i][k] - points[j][k]) ** 2
            if total < best:
                best = total
    return best


def collatz(lengths):
    for start in range(1, len(lengths)):
        n, steps = start, 0
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        lengths[start] = steps
    return lengths.max()


_random = np.random.default_rng(0)
CASES = {
    edit_distance: (_random.integers(4, size=600), _random.integers(4, size=600)),
    sieve: (1_000_000,),
    stencil: (_random.random((100, 100)), 100),
    insertion_sort: (_random.random(3000),),
    histogram: (_random.random(1_000_000), 100),
    matrix_product: (_random.random((100, 100)), _random.random((100, 100))),
    nearest: (_random.random((600, 8)),),
    collatz: (np.zeros(30_000, np.int64),),
}
