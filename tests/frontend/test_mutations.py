import re
import subprocess
import sys

from support import ROOT


def test_damaged_inputs_are_read_or_refused_with_a_line():
    command = [sys.executable, ROOT / "tests/fuzzing/mutations.py", "--count", "1000"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(re.search(r"(\d+) accepted", run.stdout)[1]) > 50
