"""The report of a campaign: what ran, and what it reached."""

from collections import Counter

from batonvm.ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from batonvm.vm.bytecode.instructions import INSTRUCTIONS
from checks import CHAINED, SHARES


def summary(trials):
    passed = [trial for trial in trials if not trial.fault]
    seconds, results = sum(trial.seconds for trial in trials), sum(trial.has_result for trial in passed)
    checks = Counter(name for trial in passed for name in trial.checks)
    operators = {name for trial in passed for name in trial.operators}
    instructions = {name for trial in passed for name in trial.instructions}
    lines = [
        f"{len(passed):,} programs passed and {len(trials) - len(passed):,} failed, in {seconds:,.0f} s of CPU",
        f"ran to a result: {results:,} ({results / max(len(passed), 1):.0%})",
        *[f"{name}: {checks[name]:,}" for name in [*SHARES, CHAINED]],
        _coverage("Relay operators", list(RELAY_OPERATORS), operators),
        _coverage("Relax operators", [f"R.{name}" for name in RELAX_OPERATORS], operators),
        _coverage("instructions", [each.mnemonic for each in INSTRUCTIONS], instructions),
    ]
    return "\n".join(lines)


def _coverage(subject, names, reached):
    missed = sorted(set(names) - reached)
    share = f"{len(names) - len(missed)} of {len(names)} ({1 - len(missed) / len(names):.0%})"
    return f"{subject}: {share}" + f"; not reached: {' '.join(missed)}" * bool(missed)
