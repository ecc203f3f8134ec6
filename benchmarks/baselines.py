"""Inputs and baseline implementations (CPython, PyTorch) of the workloads."""

import sys

import numpy as np

sys.setrecursionlimit(10**7)


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def closures(n):
    def each(f, xs):
        return None if xs is None else (f(xs[0]), each(f, xs[1]))

    def keep(p, xs):
        if xs is None:
            return None
        return (xs[0], keep(p, xs[1])) if p(xs[0]) else keep(p, xs[1])

    xs, total, add = None, 0, lambda s, z: (s + z) % 1000003
    for i in range(n, 0, -1):
        xs = (i, xs)
    xs = keep(lambda y: y % 7 != 0, each(lambda x: x * 3 + n, xs))
    while xs:
        total, xs = add(total, xs[0]), xs[1]
    return total


def rbtree(n):
    def rotate(a, x, b, y, c, z, d):
        return (True, (False, a, x, b), y, (False, c, z, d))

    def balance(red, l, k, r):
        if not red:
            if l and l[0]:
                if l[1] and l[1][0]:
                    return rotate(*l[1][1:], l[2], l[3], k, r)
                if l[3] and l[3][0]:
                    return rotate(l[1], l[2], *l[3][1:], k, r)
            if r and r[0]:
                if r[1] and r[1][0]:
                    return rotate(l, k, *r[1][1:], r[2], r[3])
                if r[3] and r[3][0]:
                    return rotate(l, k, r[1], r[2], *r[3][1:])
        return (red, l, k, r)

    def descend(t, key):
        if t is None:
            return (True, None, key, None)
        red, l, k, r = t
        if key < k:
            return balance(red, descend(l, key), k, r)
        return balance(red, l, k, descend(r, key)) if k < key else t

    def depths(t, d):
        return 0 if t is None else d + depths(t[1], d + 1) + depths(t[3], d + 1)

    t = None
    for i in range(n, 0, -1):
        t = (False, *descend(t, i * 1009 % 1000003)[1:])
    return depths(t, 1)


def uniform(rng, *shape):
    return rng.uniform(-0.1, 0.1, shape).astype("float32")


def treelstm_data(seed, trees=20, leaves=20):
    rng = np.random.RandomState(seed)

    def tree(n):
        if n == 1:
            return uniform(rng, 1, 300) * 10
        k = rng.randint(1, n)
        return (tree(k), tree(n - k))

    params = dict(
        word_w=uniform(rng, 450, 300), word_b=uniform(rng, 450), pair_w=uniform(rng, 750, 300), pair_b=uniform(rng, 750)
    )
    return params, [tree(leaves) for _ in range(trees)]


def fold(tree, leaf, pair):
    return pair(*(fold(t, leaf, pair) for t in tree)) if isinstance(tree, tuple) else leaf(tree)


def treelstm_torch(params, trees):
    import torch
    from torch.nn.functional import linear

    p = {k: torch.from_numpy(v) for k, v in params.items()}
    trees = [fold(t, torch.from_numpy, lambda *t: t) for t in trees]

    def word(x):
        i, u, o = linear(x, p["word_w"], p["word_b"]).chunk(3, 1)
        c = i.sigmoid() * u.tanh()
        return o.sigmoid() * c.tanh(), c

    def pair(l, r):
        i, u, o, f, g = linear(torch.cat((l[0], r[0]), 1), p["pair_w"], p["pair_b"]).chunk(5, 1)
        c = i.sigmoid() * u.tanh() + f.sigmoid() * l[1] + g.sigmoid() * r[1]
        return o.sigmoid() * c.tanh(), c

    return torch.inference_mode()(lambda: [fold(t, word, pair)[0].numpy() for t in trees])


def lstm_data(seed, tokens=32):
    rng = np.random.RandomState(seed)
    return dict(w=uniform(rng, 2048, 812), b=uniform(rng, 2048)), uniform(rng, tokens, 1, 300) * 10


def lstm_torch(params, xs):
    import torch

    net = torch.nn.LSTM(300, 512)
    w, b = torch.from_numpy(params["w"]), torch.from_numpy(params["b"])
    net.load_state_dict(dict(weight_ih_l0=w[:, :300], weight_hh_l0=w[:, 300:], bias_ih_l0=b, bias_hh_l0=b * 0))
    return torch.inference_mode()(lambda: net(torch.from_numpy(xs))[0][-1].numpy())


def topk(x, k):
    best = np.argpartition(x, -k)[-k:]
    indices = best[np.argsort(-x[best])]
    return [x[indices], indices]
