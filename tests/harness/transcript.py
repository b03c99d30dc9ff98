"""The last things that the tests' clients sent and received, kept for the report of a failure."""

import collections
import reprlib

# Cuts long strings and containers without reading all of them, since a message may have 64 MiB.
brief = reprlib.Repr(maxlevel=6, maxdict=16, maxlist=12, maxstring=400, maxother=400).repr

_entries = collections.deque(maxlen=30)


def record(event, content):
    """`event` says who sent or received `content`."""
    _entries.append(f"{event}: {brief(content):.1500}")


def clear():
    _entries.clear()


def text():
    return "\n".join(_entries.copy())
