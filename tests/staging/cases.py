"""Write a test as the very function that is to be compiled."""

from plain import agrees, refusal


def _as_test(test, function):
    test.__name__ = test.__qualname__ = function.__name__
    return test


def _tuples(calls):
    return [args if type(args) is tuple else (args,) for args in calls]


def same(*calls, messages=False):
    """It does what Python does. Each call is a tuple of arguments, or the only argument.

    The library reads as many operations, which `debug` takes in a fraction of the time that machine code needs.
    """

    def declare(function):
        def test():
            agrees(function, *_tuples(calls), executor="debug", messages=messages)

        return _as_test(test, function)

    return declare


def same_everywhere(*calls):
    """On each executor."""

    def declare(function):
        def test(executor):
            agrees(function, *_tuples(calls), executor=executor)

        return _as_test(test, function)

    return declare


def refused(words, *args):
    """At the line that ends in `# here`, and with advice."""

    def declare(function):
        def test():
            error = refusal(function, *args)
            assert words in error.message
            assert error.span.source.text.split("\n")[error.line - 1].endswith("# here")
            assert error.help

        return _as_test(test, function)

    return declare
