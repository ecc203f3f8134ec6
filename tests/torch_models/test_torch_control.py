"""Branches, loops, lists and errors of TorchScript, and the control flow of exported programs."""

import math
from typing import NamedTuple

import batonvm
import pytest
from torch_support import assert_agrees, assert_refused, grid, imported, runner, torch

nn, Tensor = torch.nn, torch.Tensor


def counted(*counts):
    return [(grid(4, 3), torch.tensor(count)) for count in counts]


def collatz(x, n):
    value, steps = int(n), 0
    while value > 1:
        value = value // 2 if value % 2 == 0 else 3 * value + 1
        steps += 1
    return x * steps, steps, math.sqrt(steps) + -7 // (steps + 1)


def breaks_and_returns_early(x, n):
    for i in range(int(n)):
        if i % 3 == 1:
            continue
        x = x * 1.5
        if bool(x.max() > 20):
            return -x
        if i > 7:
            break
    return x


def fills_rows_in_place(x, n):
    out = torch.zeros(4, 3)
    first = out[0]
    for i in range(int(n)):
        out[i % 4] += x[-1 - i % 4] * i
        if i == 2:
            out[:, 1:].neg_()
    return out, first


def grows_a_cache(x, n):
    cache = torch.zeros(0, 3)
    for i in range(int(n)):
        cache = torch.cat([cache, x[i % 4 : i % 4 + 1] + cache.sum(0)])
    return cache


def reads_its_own_list(x, n):
    found = [x[0], x[1]]
    for _ in range(int(n)):
        found.append(found[-1] + found[-2])
    last = found.pop()
    return torch.stack(found), last, len(found)


def remembers_an_optional(x, n):
    best: Tensor | None = None
    for i in range(int(n)):
        row = x[i % 4]
        best = row if best is None else torch.maximum(best, row)
    return torch.zeros(3) if best is None else best


def keeps_numbers_and_a_dict(x, n):
    picked: list[int] = []
    totals = {"even": torch.zeros(3), "odd": torch.ones(3)}
    for i in range(int(n), 0, -2):
        picked.append(i * i)
        if i % 4 == 0:
            totals["even"] = totals["even"] + x[0]
        else:
            totals["odd"] += x[1]
    total = 0
    for each in picked:
        total += each
    return totals["even"] * total, totals["odd"]


def nests_loops(x, n):
    y = x.clone()
    for i in range(int(n)):
        for j in range(i):
            y[j % 4, i % 3] += 1
    return y


def sizes_from_the_data(x, n):
    kept = x.flatten()[: int(n)]
    ramp = torch.arange(kept.size(0)) * 2 + torch.ones(int(n), dtype=torch.long)[: kept.size(0)]
    return kept * ramp, torch.cat([part.sum(0, True) for part in torch.cat([kept, x[0]]).split(2)])


def edits_a_list(x, n):
    window = [x[0], x[1], x[2]]
    for i in range(int(n)):
        window[i % 3] = window[(i + 1) % 3] * 0.5 + 1
        window.insert(i % 2 - 1, x[3] * i)
        if len(window) > 5:
            window = window[1:-1]
            window.append(window.pop(i % 3))
    places: list[int] = (x.flatten()[: int(n)] > 0).nonzero().flatten().tolist()
    return torch.stack(window), len(places[1:]), places[-1] if len(places) > 0 else -1


LOOPS = [edits_a_list, collatz, breaks_and_returns_early, fills_rows_in_place, grows_a_cache, reads_its_own_list]


@pytest.mark.parametrize(
    "model", [*LOOPS, remembers_an_optional, keeps_numbers_and_a_dict, nests_loops, sizes_from_the_data]
)
def test_a_scripted_loop_runs_any_number_of_rounds(model):
    first, *others = counted(6, 0, 1, 27)
    assert_agrees(model, *first, routes="scripted", also=others)


def test_a_sum_may_start_as_a_scalar_of_another_dtype():
    def model(x):
        total = torch.tensor(0)
        for row in x:
            total = total + row
        return total

    assert_agrees(model, grid(40, 3), routes="scripted")


def test_a_rank_that_only_the_run_gives():
    def model(x):
        places = (x[:, 0] > 0).nonzero().squeeze()
        return x[places].reshape(-1, 3) * (places.dim() + 1)

    assert_agrees(model, torch.ones(4, 3), routes="scripted", also=[(torch.eye(4, 3),), (torch.zeros(4, 3),)])
    assert_agrees(lambda x: x.squeeze().softmax(0), grid(2, 1, 3), routes="dynamic", also=[(grid(1, 1, 3),)])


def test_relay_keeps_the_usual_rank_of_a_result():
    run = runner("traced", lambda x: x.nonzero().squeeze(), torch.ones(3))
    assert run(torch.tensor([1.0, 0, 1])).tolist() == [0, 2]
    with pytest.raises(batonvm.Error, match="Relay cannot express"):
        run(torch.tensor([1.0, 0, 0]))


def test_a_function_may_give_a_list():
    def model(x, n):
        return [x * i for i in range(int(n))]

    first, *others = counted(2, 5)
    assert_agrees(model, *first, routes="scripted", also=others)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList([nn.LSTMCell(3, 3), nn.LSTMCell(3, 3)])

    def forward(self, x):
        state, outputs = (torch.zeros(2, 3), torch.zeros(2, 3)), []
        rows = x.unbind(0)
        with torch.no_grad():
            for i in range(len(rows)):
                for cell in self.cells:
                    state = cell(rows[i], state)
                outputs += [state[0]]
        return torch.stack(outputs), state


def test_a_long_loop_of_a_fixed_length_stays_a_loop():
    assert_agrees(Cell(), grid(50, 2, 3), routes="scripted")
    assert str(imported("scripted", Cell(), grid(50, 2, 3))[0]).count("tanh(") == 4


def checks_its_input(x):
    if bool(x.min() < -5):
        raise ValueError("too low")
    assert float(x.max()) < 5, "too high"
    return x.reshape(5, 5) if bool(x.sum() > 11) else x + 1


@pytest.mark.parametrize(("fill", "message", "line"), [(-9, "too low", 2), (9, "too high", 3), (4, "is invalid", 4)])
def test_an_error_in_a_branch_comes_when_the_run_gets_there(executor, fill, message, line):
    run = runner("scripted", checks_its_input, grid(3), executor=executor)
    assert run(torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(batonvm.Error, match=message) as caught:
        run(torch.full([3], float(fill)))
    assert (caught.value.span.source.name, caught.value.span.line) == (
        __file__,
        checks_its_input.__code__.co_firstlineno + line,
    )


class Factorises(nn.Module):
    def forward(self, x):
        y = x + 1
        return torch.linalg.cholesky(y)


@pytest.mark.parametrize("route", ["traced", "scripted", "exported"])
def test_a_refusal_names_the_operator_and_the_line(route):
    error = assert_refused("`aten::linalg_cholesky` is not supported", Factorises(), torch.eye(2), routes=route)
    assert (error.span.source.name, error.span.line) == (__file__, Factorises.forward.__code__.co_firstlineno + 2)


def test_an_operator_that_only_some_sizes_need_is_refused_too():
    assert_refused("`aten::_linalg_svd` is not supported", torch.linalg.matrix_rank, grid(3, 4), routes="dynamic")


def test_a_function_of_autograd_is_read_if_the_trace_saw_all_of_it():
    class Both(torch.autograd.Function):
        forward = staticmethod(lambda context, x: (x + 1, x * 2))

    class InNumpy(torch.autograd.Function):
        forward = staticmethod(lambda context, x: torch.from_numpy(x.numpy() * 2))

    assert_agrees(lambda x: Both.apply(x), grid(3), routes="traced", also=[(-grid(3),)])
    assert_refused("`InNumpy` makes a tensor", lambda x: InNumpy.apply(x), grid(3), routes="traced")


def test_nested_short_loops_are_not_all_written_out():
    def model(x):
        for _a in range(8):
            for _b in range(8):
                for _c in range(8):
                    x = x.cos()
        return x

    assert str(imported("scripted", model, grid(3))[0]).count("cos(") == 64


def test_attention_that_was_exported_with_open_sizes_takes_one_query():
    layer = nn.MultiheadAttention(8, 2, batch_first=True).eval().requires_grad_(False)
    inputs, also = (grid(2, 3, 8), grid(2, 5, 8)), [(grid(1, 1, 8), grid(1, 5, 8))]
    assert_agrees(lambda q, k: layer(q, k, k)[0], *inputs, routes="dynamic", also=also, executors=["debug"])


def test_what_is_random_is_refused():
    assert_refused("`aten::dropout`.* random", nn.Dropout().train(), grid(3))
    assert_agrees(lambda x: (torch.rand(3), x * 2)[1], grid(3), routes="exported")


def test_exported_branches_and_loops():
    from torch._higher_order_ops import scan, while_loop

    def model(x, n):
        y = torch.cond(x.sum() > 0, torch.sin, lambda x: x * 2, [x])
        _, z = while_loop(lambda i, z: i < n, lambda i, z: (i + 1, z * 1.5 + x), [torch.tensor(0), y])
        return scan(lambda total, row: (total + row, total * row), torch.zeros(3), z)

    assert_agrees(model, *counted(3)[0], routes="exported", also=[(-grid(4, 3), torch.tensor(0))])


def test_an_exported_slice_may_start_where_the_data_says():
    first, *others = counted(1, 3, -1, 9)
    assert_agrees(
        lambda x, n: x[n.item() :].sum(0) + x.tensor_split(n[None])[1].sum(), *first, routes="exported", also=others
    )


def test_sizes_that_the_export_ruled_out_are_an_error(executor):
    def model(x):
        return x * 2 if x.shape[0] > 4 and x.shape[1] % 2 == 0 else -x

    run = runner("dynamic", model, grid(6, 4), executor=executor)
    assert run(torch.ones(7, 2)).sum() == 28
    for shape in ((3, 4), (6, 5)):
        with pytest.raises(batonvm.Error, match="size"):
            run(torch.ones(shape))


class Step(NamedTuple):
    out: Tensor
    state: tuple[Tensor, Tensor]


def gives_a_named_tuple(x):
    return Step(x + 1, (-x, x * 2))


def gives_a_dict(x):
    return {"out": x + 1, "state.0": -x, "state.1": x * 2}


@pytest.mark.parametrize("route", ["scripted", "exported"])
@pytest.mark.parametrize("model", [gives_a_named_tuple, gives_a_dict])
def test_results_by_name(model, route):
    module, _ = imported(route, model, x := grid(2))
    results = batonvm.create_executor(module, "debug")["main"].by_name(x.numpy())
    assert {name: each.tolist() for name, each in results.items()} == {
        name: each.tolist() for name, each in gives_a_dict(x).items()
    }


def works_through_a_queue(x, n):
    waiting, lengths = [x[:1]], [0]
    for i in range(int(n)):
        waiting.append(x[: i % 4])
        waiting.extend(waiting[-2:])
        lengths.append(waiting.pop(0).size(0))
        lengths[i // 2] += waiting.pop().size(0)
        if i % 3 == 2:
            waiting.reverse()
            waiting[1] = -x
    return torch.cat(waiting), torch.tensor(lengths), len(waiting[3:1])


def test_a_list_of_several_sizes_as_a_queue():
    first, *others = counted(7, 0, 1)
    assert_agrees(works_through_a_queue, *first, also=others, routes="scripted", executors=("debug", "vm"))
