"""Waiting for a condition, and explaining one that never came true."""

import inspect
import sys
import textwrap
import time

from harness.transcript import brief


def wait_for(condition, seconds=15):
    """Returns condition()'s first true value, and fails the test if there is none in time.

    An exception from the condition fails the test at once, so it can assert that waiting makes sense.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if value := condition():
            return value
        time.sleep(0.02)
    value, calls = _call_traced(condition)
    if value:
        return value
    lines = [f"gave up after {seconds} s of waiting for", textwrap.indent(_source(condition), "    ")]
    lines += [f"Its last value was {brief(value)}"]
    lines += [f"    {name}() returned {_with_end(result)}" for name, result in calls[-8:]]
    raise AssertionError("\n".join(lines))


def _call_traced(condition):
    """Returns condition()'s value, and the name and result of each Python function that it called itself.

    Most conditions are comparisons, whose `False` doesn't say what was compared.
    """
    here, calls = sys._getframe(), []

    def on_event(frame, event, result):
        is_direct = frame.f_back is not None and frame.f_back.f_back is here
        # The frames of lambdas and generator expressions have names such as "<genexpr>".
        if event == "return" and is_direct and frame.f_code.co_name.isidentifier():
            calls.append((frame.f_code.co_qualname, result))

    sys.setprofile(on_event)
    try:
        return condition(), calls
    finally:
        sys.setprofile(None)


def _source(condition):
    try:
        return textwrap.dedent(inspect.getsource(condition)).rstrip()
    except (OSError, TypeError):
        return repr(condition)


def _with_end(result):
    """Text is mostly a log, whose end matters most."""
    return f"...{result[-1000:]!r}" if isinstance(result, str) and len(result) > 400 else brief(result)
