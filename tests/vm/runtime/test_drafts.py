"""Without a cache the run-time library starts unoptimised, and is replaced under the code that uses it."""

import os
import signal

import batonvm
import pytest
from batonvm.vm.boundary import bridge
from batonvm.vm.runtime import forerunner
from batonvm.vm.runtime.library import runtime
from support import in_new_process, kept_bytes

PROGRAM = """
def @upto(%n: int32) -> List[Tensor[(2), int32]] {
  if (%n == 0) { Nil } else { Cons(full(%n, shape=[2], dtype="int32"), @upto(%n - 1)) }
}
def @count(%n: int32) -> int32 { if (%n == 0) { 0 } else { @count(%n - 1) / 1 + @length(@upto(2)) } }
def @main(%n: int32) { (@count(%n), @upto(3)) }"""


def check_a_replacement_within_a_call():
    main = batonvm.compile(batonvm.parse(PROGRAM))["main"]
    total, kept = main(10)
    assert total == 20 and runtime().is_draft and (before := kept_bytes()) > 0
    bridge._DRAFT_SECONDS, bridge._LEAST_CALL_SECONDS = 0.5, 1  # so at the first pause of the next call
    assert main(1_000_000)[0] == 2_000_000  # which pauses for more stack
    assert not runtime().is_draft and kept_bytes() == before  # the two have the same variables
    assert kept.fields[0].tolist() == [3, 3]
    assert batonvm.compile(batonvm.parse("def @main() { @length(Cons(1, Nil)) }"))["main"]() == 1


def test_a_draft_is_replaced_within_a_call():
    in_new_process(check_a_replacement_within_a_call, BATONVM_CACHE="off")


def check_a_forerunner_that_stops():
    def load():
        forerunner.shared("first", lambda: [b"from the fork"])
        forerunner.shared("second", lambda: os.kill(os.getpid(), signal.SIGKILL))

    with forerunner.running_ahead(load):
        made = [forerunner.shared(key, lambda: [b"from here"]) for key in ("second", "first")]
    assert made == [[b"from here"], [b"from the fork"]]
    with pytest.raises(ChildProcessError):
        os.wait()


def test_what_a_forerunner_leaves_undone_is_done_by_its_parent():
    in_new_process(check_a_forerunner_that_stops)
