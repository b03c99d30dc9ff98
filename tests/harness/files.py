"""Reading a folder in which programs are still at work."""

import contextlib


def contents(*folders):
    """The bytes of each file at any depth. A draft may be renamed or removed before we get to read it."""
    found = {}
    for path in [path for folder in folders for path in folder.rglob("*") if path.is_file()]:
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.read_bytes()
    return found


def files_with(text, *folders):
    """The names of the files that hold `text`."""
    return {path.name for path, content in contents(*folders).items() if text.encode() in content}
