"""Someone who follows a guide in docs/guides to the letter, on machines of their own.

A guide's steps are the commands in its `console` blocks, its `toml` blocks, and the controls that it names in
bold. Under a command stands all that it prints, where `...` is any text, or alone on a line any lines.
"""

import contextlib
import os
import pty
import re
import select
import termios
from collections import deque
from dataclasses import dataclass

from ctl.person import Person, read_unit
from harness import REPO, transcript, wait_for
from harness.stdio import AS_ACCOUNT

PART = re.compile(r"^```(\w*)\n(.*?)^```$|\*\*(.+?)\*\*", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^([\w-]*)\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
LINK = re.compile(r"(https://[^\s/]+/[^\s\x1b]+)[\s\x1b]")
# The end of a question, after which a guide shows what to type.
QUESTION = re.compile(r"\[\w(/\w)+\] $")


@dataclass
class Step:
    """`kind` is `command`, `toml` or `control`. `machine` is the name in a command's prompt."""

    kind: str
    text: str
    machine: str = ""
    output: str = ""


def steps(page):
    for language, block, control in PART.findall(page):
        if control:
            yield Step("control", " ".join(control.split()))
        elif language == "toml":
            yield Step("toml", block)
        else:
            before, *parts = COMMAND.split(block)
            assert language == "console" and not before, f"nothing would check this block:\n{block}"
            for machine, command, output in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
                yield Step("command", command, machine, output)


def tidy(text):
    """Without colours, empty lines and the padding of columns, which varies with a path's length."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", text).splitlines()
    return "".join(" ".join(line.split()) + "\n" for line in lines if line.strip())


def matches(shown, printed):
    def pattern(line):
        return r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"

    return bool(re.fullmatch("".join(map(pattern, tidy(shown).splitlines())), tidy(printed)))


class Machine(Person):
    """An account whose systemctl really starts the units, as children of the test."""

    def __init__(self, broker):
        super().__init__(broker)
        self.services = {}

    def follow_systemctl(self):
        asked = self.account_home / "asked"
        if not asked.exists():
            return
        for request in asked.read_text().splitlines():
            _, verb, *words = request.split()
            for name in [word for word in words if word.endswith(".service")]:
                if verb in ["restart", "disable"] and (service := self.services.pop(name, None)):
                    service.terminate()
                    service.wait(30)
                if verb == "restart":
                    unit = read_unit(self.account_home / ".config/systemd/user" / name)
                    command = ["/usr/bin/env", "-i", *unit["Environment"], *unit["ExecStart"]]
                    self.services[name] = self.broker.launch(command, cwd="/", **AS_ACCOUNT)
        asked.unlink()


class Terminal:
    """One command of a guide, as it runs. `shown` is what the guide has under it."""

    def __init__(self, machine, command, shown):
        self.machine, self.command, self.shown, self.screen = machine, command, shown, ""
        self.descriptor, theirs = pty.openpty()
        self.open = machine.broker.enter_context(contextlib.ExitStack())
        self.open.callback(os.close, self.descriptor)
        self.open.callback(os.close, theirs)
        termios.tcsetwinsize(theirs, (50, 200))
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        shell = ["setsid", "--ctty", "bash", "-o", "pipefail", "-c", command]
        options = {"env": {"TERM": "xterm"}, "cwd": machine.account_home, **streams, **AS_ACCOUNT}
        self.process = machine.broker.launch(shell, **options)

    def read(self):
        """Takes what has been printed, and answers a question as the guide does. Returns the screen."""
        while self.descriptor is not None and select.select([self.descriptor], [], [], 0)[0]:
            self.screen += os.read(self.descriptor, 65536).decode(errors="replace")
            last = self.screen.rpartition("\n")[2]
            if QUESTION.search(last):
                question = tidy(last).strip()
                answers = [line for line in tidy(self.shown).splitlines() if line.startswith(question)]
                assert answers, f"the guide doesn't answer the last question of {self}"
                os.write(self.descriptor, answers[0].removeprefix(question).strip().encode() + b"\n")
        return self.screen

    def link(self):
        """Waits for an address with a path, which is for the reader to open."""
        return wait_for(lambda: LINK.search(self.read()), 60)[1]

    def has_ended(self):
        ended = self.process.poll() is not None
        self.read()
        return ended

    def is_as_shown(self):
        return matches(self.shown, self.screen)

    def wait(self):
        wait_for(self.has_ended, 120)
        self.open.close()
        self.descriptor = None
        transcript.record(f"`{self.command}` exited with {self.process.returncode}", self.screen)
        self.machine.follow_systemctl()
        return self.process.returncode

    def finish(self, status=0):
        assert self.wait() == status and self.is_as_shown(), str(self)
        return self

    def __str__(self):
        return f"`{self.command}` ({self.process.poll()}):\n{self.screen}\nThe guide shows:\n{self.shown}"


class Guide:
    """Its steps must be taken in order, and all of them. A test names each by its first words.

    `substitute` gets a machine and the guide's text, and returns the text that holds on that machine.
    """

    def __init__(self, name, machines, substitute):
        self.steps = deque(steps((REPO / "docs/guides" / name).read_text()))
        self.machines, self.substitute = machines, substitute

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        assert error or not self.steps, f"no test takes {self.steps[0]}"

    def take(self, kind, beginning):
        step = self.steps.popleft()
        assert step.kind == kind and step.text.startswith(beginning), f"the guide's next step is {step}"
        return step

    def open_terminal(self, step):
        machine = self.machines[step.machine]
        return Terminal(machine, self.substitute(machine, step.text), self.substitute(machine, step.output))

    def start(self, beginning):
        return self.open_terminal(self.take("command", beginning))

    def run(self, beginning, status=0):
        return self.start(beginning).finish(status)

    def run_until_as_shown(self, beginning):
        """For a command that only looks, at something that takes a moment."""
        step = self.take("command", beginning)

        def attempt():
            terminal = self.open_terminal(step)
            return terminal.wait() == 0 and terminal.is_as_shown()

        wait_for(attempt, 60)

    def control(self, name):
        """The next thing in bold, for the test to press or fill in."""
        assert self.take("control", name).text == name
        return name

    def toml(self):
        return self.take("toml", "").text
