"""Map a compiled function over data values on a Dask cluster. It needs `pip install distributed`."""

from functools import reduce
from pathlib import Path

from distributed import Client

import batonvm
from batonvm import ADT


def power(exponent):
    return reduce(lambda left, right: ADT("Times", (left, right)), [ADT("X")] * exponent)


if __name__ == "__main__":
    main = batonvm.compile(batonvm.load(Path(__file__).with_name("formula.rly")))["main"]
    exponents = range(1, 9)
    with Client(n_workers=2, dashboard_address=None) as client:  # or the address of a scheduler
        results = client.gather(client.map(main, [power(n) for n in exponents], x=[2.0]))
    for n, (value, slope) in zip(exponents, results, strict=True):
        print(f"x ** {n} at 2: value {value[0]:g}, slope {slope[0]:g}")
