"""One installation of broker, with every process that a test starts beside it."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from harness import transcript
from harness.environment import NETWORK, TOOLS, open_folder
from harness.processes import kill_family, running

SHOWN_LINES, SHOWN_BYTES = 40, 8000


class Broker(contextlib.ExitStack):
    """`home` is its BROKER_HOME, and `top` is a scratch folder around that.

    On exit it ends all that it started. An exception that leaves it gets the logs as notes.
    """

    # Those that have not been left yet, whose logs go into the report of a failed test.
    in_use = []

    def __init__(self, binaries, top=None):
        super().__init__()
        self.program = binaries / "broker"
        self.top = top or self.enter_context(open_folder())
        self.home = self.top / "broker"
        self.home.mkdir(mode=0o755)
        self.env = {
            **NETWORK,
            "PATH": f"{binaries}:{TOOLS}/conda/bin:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.top),
            "BROKER_HOME": str(self.home),
        }
        self.launched = []
        # Apart from `top`, which tests list, grant and hand to other accounts.
        self._output_folder = self.enter_context(open_folder())
        # Each file that output goes to, with the process that was last started on it.
        self._outputs = {}
        self.callback(self._end_all)
        Broker.in_use.append(self)

    def __exit__(self, kind, error, traceback):
        Broker.in_use.remove(self)
        if error is not None and kind is not GeneratorExit:
            for title, text in self.logs():
                error.add_note(f"--- {title}\n{text}")
        return super().__exit__(kind, error, traceback)

    def run(self, *args, check=True, env=None, **options):
        """Runs `broker ARGS` to its end and returns the CompletedProcess, with text output."""
        options = {"timeout": 120, "cwd": self.top, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        args, env = list(map(str, args)), {**self.env, **(env or {})}
        done = subprocess.run([self.program, *args], env=env, capture_output=True, text=True, **options)
        said = done.stdout + done.stderr
        transcript.record(f"`broker {shlex.join(args):.200}` exited with {done.returncode}", said)
        assert not check or done.returncode == 0, said
        return done

    def start(self, *args, **options):
        """Starts `broker ARGS`; see `launch`."""
        return self.launch([self.program, *args], **options)

    def launch(self, command, env=None, log=None, **options):
        """Starts any program. It and its descendants are ended when the test is over.

        Output that `options` send nowhere else is appended to the file `log`, or to one of its own.
        """
        assert options.get("stderr") != subprocess.DEVNULL, "a failed test must be able to show stderr"
        command = list(map(str, command))
        log = log or self._output_folder / f"{len(self.launched)}.log"
        with log.open("a") as file:
            options = {
                "stdin": subprocess.DEVNULL,
                "stdout": file,
                "stderr": file,
                "cwd": self.top,
                **options,
            }
            process = psutil.Popen(command, env={**self.env, **(env or {})}, **options)
        self.launched.append(process)
        self._outputs[log] = process
        return process

    def reserve_port(self):
        """A TCP port of loopback on which nothing listens, for a program that must be told its port.

        A socket stays bound to it until the test is over, so the kernel gives it to nobody else, even while
        that program restarts. The socket doesn't listen, so Linux lets a program with SO_REUSEADDR bind too.
        """
        placeholder = self.enter_context(socket.socket())
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        if sys.platform != "linux":
            # macOS allows no second bind. Its tests run one at a time, so they don't compete for ports.
            placeholder.close()
        return port

    def logs(self):
        """Yields a title and the last lines of each process's output, and of the daemon's own files."""
        for file, process in list(self._outputs.items()):
            state = "running" if running(process) else f"exited with {process.poll()}"
            command = shlex.join([Path(process.args[0]).name, *process.args[1:]])
            yield f"`{command:.150}`, {state}", last_lines(file) or "(no output)"
        # A test may have moved the home, and may have made folders unreadable.
        for folder, _, names in os.walk(self.top):
            for name in sorted(names):
                file = Path(folder, name)
                is_log = file.suffix == ".log" and file not in self._outputs
                if (is_log or name == "state.json") and (text := last_lines(file)):
                    yield str(file), text

    def _end_all(self):
        for process in reversed(self.launched):
            kill_family(process)


def last_lines(path):
    """Empty for what is no readable, regular file."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return ""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - SHOWN_BYTES))
        return "\n".join(file.read(SHOWN_BYTES).decode(errors="replace").splitlines()[-SHOWN_LINES:])
    return ""
