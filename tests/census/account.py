"""An ordinary account with a lived-in home folder, and its owner at the keyboard."""

import json
import re
import shutil
import subprocess
import time
import tomllib

from harness import TOOLS, wait_for
from harness.client import Legacy
from harness.published import PINNING
from harness.stack import bearer, web
from harness.stdio import AS_ACCOUNT, hand_over

NODE = ".nvm/versions/node/v22"
MANAGED_PYTHON = ".local/share/uv/python/cpython-3.12.0-linux-x86_64-gnu"
# The tests' Node is a copy, and would look for this file where it was first installed.
RELOCATED = {"OPENSSL_CONF": "/dev/null"}
AUTHOR = "Test Owner <owner@example.org>"
GIT_SETTINGS = """
[include]
    path = .config/git/identity
[credential]
    helper = store
[http]
    extraHeader = Authorization: Bearer never-shown
"""


class Account:
    def __init__(self, broker):
        self.broker, self.home = broker, broker.top
        self.state = self.home / ".local/state/broker"
        # broker's files go where they do for anyone who has set nothing.
        del broker.env["BROKER_HOME"]
        broker.home.rmdir()
        broker.env["PATH"] = f"{broker.program.parent}:/usr/local/bin:/usr/bin:/bin"
        self.write(".gitconfig", GIT_SETTINGS)
        self.write(".config/git/identity", "[user]\nname = Test Owner\nemail = owner@example.org\n")
        self.write(".config/git/ignore", "*.private\n")
        self.write(".git-credentials", "https://owner:never-shown@example.org\n")
        self.write(".ssh/id_ed25519", "never-shown")
        for name in [".bashrc", ".profile", ".npmrc"]:
            self.write(name, "")
        hand_over(self.home)

    def write(self, name, text, mode=0o644):
        path = self.home / name
        made = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        hand_over(made[-1] if made else path)
        return path

    def shell(self, *command, env=None, **options):
        """Runs a program as the owner would, outside any sandbox."""
        env = {**self.broker.env, **PINNING, **(env or {})}
        options = {"cwd": self.home, "capture_output": True, "text": True, **AS_ACCOUNT, **options}
        done = subprocess.run(list(map(str, command)), env=env, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def put_on_path(self, folder):
        self.broker.env["PATH"] = f"{self.home / folder}:{self.broker.env['PATH']}"

    def _copy_runtime(self, folder, source, *names):
        """Copies parts of the tests' own runtimes, with the libraries that they are linked to."""
        prefix = self.home / folder
        libraries = [f"lib/{library.name}" for library in (source / "lib").glob("*.so*")]
        for name in [*names, *libraries]:
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            if (source / name).is_dir() and not (source / name).is_symlink():
                skip = shutil.ignore_patterns("site-packages")
                shutil.copytree(source / name, prefix / name, ignore=skip)
            else:
                shutil.copy(source / name, prefix / name, follow_symlinks=False)
        hand_over(self.home / prefix.relative_to(self.home).parts[0])
        return prefix

    def install_node(self, folder=NODE):
        return self._copy_runtime(
            folder, TOOLS / "conda", "bin/node", "bin/npm", "bin/npx", "lib/node_modules/npm"
        )

    def install_python(self, folder=MANAGED_PYTHON, source=TOOLS / "conda", version="3.12"):
        programs = ["bin/python", "bin/python3", f"bin/python{version}"]
        prefix = self._copy_runtime(folder, source, *programs, f"lib/python{version}", "share/zoneinfo")
        # The copy would look for its time zones where it was first installed.
        for settings in prefix.glob("lib/*/_sysconfigdata*.py"):
            settings.write_text(settings.read_text().replace(str(source), str(prefix)))
        return prefix

    def install_uv(self):
        (self.home / ".local/bin").mkdir(parents=True, exist_ok=True)
        for name in ["uv", "uvx"]:
            shutil.copy(TOOLS / "conda/bin" / name, self.home / ".local/bin")
        hand_over(self.home / ".local")
        self.put_on_path(".local/bin")

    def repository(self, name, files):
        for file, text in files.items():
            self.write(f"{name}/{file}", text)
        for command in ["init -q", "add .", "commit -qm first"]:
            self.shell("git", "-C", self.home / name, *command.split())
        return self.home / name

    def ctl(self, *args, **options):
        return self.broker.run("ctl", *args, **{**AS_ACCOUNT, **options})

    def add(self, name, *command, env=None, options=()):
        """Returns all that `add` printed."""
        variables = [f"--env={key}={value}" for key, value in (env or {}).items()]
        done = self.ctl("server", "add", name, *variables, *options, "--", *command)
        return done.stdout + done.stderr

    def grant(self, name, *options):
        return self.ctl("server", "grant", name, *options)

    def inside(self, name, script=""):
        """Runs the rule's command in its sandbox with `script` as input, and returns its output."""
        return self.broker.run("stdio", "--server", name, input=script + "\n", **AS_ACCOUNT).stdout.strip()

    def rules(self):
        return tomllib.loads((self.home / ".config/broker/policy.toml").read_text())["servers"]

    def log(self, name):
        file = self.state / f"logs/child-{name}.log"
        return file.read_text() if file.exists() else ""

    def advice(self, name):
        """The options of each `server grant` command in the server's log."""
        return re.findall(rf"broker ctl server grant {name} (--.*)", self.log(name))

    def first_advice(self, name):
        return wait_for(lambda: self.advice(name), 60)

    def up(self):
        command = ["up", "--json", "--listen", "127.0.0.1:0"]
        process = self.broker.start(*command, stdout=subprocess.PIPE, **AS_ACCOUNT)
        served = json.loads(process.stdout.readline())
        self.url, self.token = served["url"], served["token"]

    def status(self, name):
        reply = web.get(self.url.replace("/mcp", "/api/v1/status"), headers=bearer(self.token))
        return next((server for server in reply.json()["servers"] if server["name"] == name), {})

    def is_ready(self, name):
        # Starting servers need the processors more than this question does.
        time.sleep(0.3)
        return self.status(name).get("state") == "ready"

    def client(self, name, patience=60):
        wait_for(lambda: self.is_ready(name), patience)
        return Legacy(f"{self.url}/{name}", self.token)
