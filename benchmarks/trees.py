"""The Tree-LSTM of `programs/tree_lstm.py`, and the same model in PyTorch with its nodes batched by hand."""

from collections import defaultdict

import batonvm
import torch
from programs import tree_lstm
from torch.nn.functional import cross_entropy, linear


def schedule(phrases):
    """The nodes of each height, and the roots. A node is its number, and then its word or its children's numbers."""
    by_height, heights = defaultdict(list), []

    def numbered(phrase):
        is_word = isinstance(phrase, tree_lstm.Word)
        parts = [phrase.index] if is_word else [numbered(phrase.left), numbered(phrase.right)]
        heights.append(0 if is_word else 1 + max(heights[parts[0]], heights[parts[1]]))
        by_height[heights[-1]].append([len(heights) - 1, *parts])
        return len(heights) - 1

    roots = [numbered(phrase) for phrase in phrases]
    return [torch.tensor(by_height[height]) for height in range(len(by_height))], roots


def loss_by_height(w, phrases, labels):
    levels, roots = schedule(phrases)
    hidden, cells = [torch.empty(roots[-1] + 1, w.table.shape[1]) for _ in range(2)]
    for height, nodes in enumerate(levels):
        if height == 0:
            i, u, o = linear(w.table[nodes[:, 1]], w.word).chunk(3, 1)
            cell = i.sigmoid() * u.tanh()
        else:
            i, u, o, f, g = linear(hidden[nodes[:, 1:]].flatten(1), w.pair, w.bias).chunk(5, 1)
            left, right = cells[nodes[:, 1:]].unbind(1)
            cell = i.sigmoid() * u.tanh() + f.sigmoid() * left + g.sigmoid() * right
        hidden[nodes[:, 0]], cells[nodes[:, 0]] = o.sigmoid() * cell.tanh(), cell
    return cross_entropy(linear(hidden[roots], w.classes), torch.tensor(labels))


def sides(width, with_gradient):
    """PyTorch's and ours. Both get the same 64 Python trees at each call."""
    weights, *batch = tree_lstm.example(width, 64, "float32")
    tensors = tree_lstm.Weights(*[torch.from_numpy(each).requires_grad_(with_gradient) for each in weights])
    if not with_gradient:
        loss = batonvm.jit(tree_lstm.main)
        return torch.inference_mode()(lambda: loss_by_height(tensors, *batch)), lambda: loss(weights, *batch)
    gradient = batonvm.grad(tree_lstm.main)
    return lambda: list(torch.autograd.grad(loss_by_height(tensors, *batch), tensors)), lambda: gradient(
        weights, *batch
    )
