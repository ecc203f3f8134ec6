"""The `batonvm` command with a fault planted in the kernel of `abs`, to try the tools of docs/debugging.md on."""

import os

from batonvm.ops.registry import RELAY_OPERATORS
from batonvm.tools.cli import main

os.environ["BATONVM_CACHE"] = "off"  # the faulty code must not outlive this process
RELAY_OPERATORS["abs"].scalar = lambda self, x: x
main()
