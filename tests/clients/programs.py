"""How each real client is set up, logged in and run, with its telemetry and updates off."""

import json
import os
import platform
import pty
import re

from clients.model import RESULT
from harness import wait_for
from harness.processes import kill_family

PROCESSOR = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
PROMPT = "Call the tool."


class Program:
    """`visit` is the user's browser: it takes the URL of a login page. `options` go to each process."""

    def __init__(self, broker, packages, model, visit, **options):
        self.broker, self.packages, self.model, self.visit = broker, packages, model, visit
        self.home, self.options = broker.top / "home", options
        self.output, self.visited = self.write("output.log", ""), set()
        # Claude Code only prints its login page, and Gemini CLI holds its output back and only opens it.
        opener = self.write("bin/xdg-open", f'#!/bin/sh\nprintf "%s\\n" "$1" >>{self.output}\n')
        opener.chmod(0o755)
        (self.home / "project").mkdir(exist_ok=True)
        # The installation's variables may name a proxy or a registry.
        broker.env = {
            "PATH": f"{opener.parent}:{broker.env['PATH']}",
            "HOME": str(self.home),
            "BROWSER": str(opener),
            "DISPLAY": ":0",
            "DO_NOT_TRACK": "1",
        }

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def run(self, *args, until=None, **options):
        """Runs the client to its end, or until `until()` holds. Visits each page that it prints."""
        command = [*self.command(), *args]
        process = self.broker.launch(
            command, log=self.output, cwd=self.home / "project", **self.options, **options
        )

        def has_ended():
            pages = re.findall(r"(http://\S+/oauth/authorize\?[!-~]+)[^!-~]", self.output.read_text())
            for page in set(pages) - self.visited:
                self.visited.add(page)
                self.visit(page)
            return process.poll() is not None or (until and until())

        wait_for(has_ended, 120)
        assert process.returncode in (0, None)
        kill_family(process)

    def run_at_terminal(self, *args, typed=b"", **options):
        keyboard, terminal = pty.openpty()
        self.broker.callback(os.close, keyboard)
        self.broker.callback(os.close, terminal)
        os.write(keyboard, typed)
        self.run(*args, stdin=terminal, **options)


def claude_variables(model):
    return {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "stand-in",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        # Otherwise the model has to search for a tool before it is shown it.
        "ENABLE_TOOL_SEARCH": "false",
    }


def codex_settings(model):
    return f"""
model = "stand-in"
model_provider = "stand-in"
check_for_update_on_startup = false
mcp_oauth_credentials_store = "file"
analytics.enabled = false
feedback.enabled = false
[model_providers.stand-in]
name = "stand-in"
base_url = "{model.url}/v1"
"""


class ClaudeCode(Program):
    def command(self):
        return [self.packages / f"@anthropic-ai/claude-code-linux-{PROCESSOR}/claude"]

    def configure(self, url, headers):
        self.broker.env |= claude_variables(self.model)
        self.write(
            ".claude.json", {"mcpServers": {"broker": {"type": "http", "url": url, "headers": headers}}}
        )

    def log_in(self):
        self.run_at_terminal("mcp", "login", "broker")

    def ask(self):
        self.run("--print", PROMPT, "--allowedTools", "mcp__broker")


class Codex(Program):
    def command(self):
        return ["node", self.packages / "@openai/codex/bin/codex.js"]

    def configure(self, url, headers):
        sent = ", ".join(f'{name} = "{value}"' for name, value in headers.items())
        settings = f"""
            {codex_settings(self.model)}
            [mcp_servers.broker]
            url = "{url}"
            http_headers = {{ {sent} }}
            required = true
            default_tools_approval_mode = "approve"
        """
        self.write(".codex/config.toml", settings)

    def log_in(self):
        self.run("mcp", "login", "broker")

    def ask(self):
        self.run("exec", "--skip-git-repo-check", PROMPT)


class GeminiCli(Program):
    def command(self):
        return ["node", self.packages / "@google/gemini-cli/bundle/gemini.js"]

    def configure(self, url, headers):
        self.broker.env |= {
            "GEMINI_API_KEY": "stand-in",
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_FORCE_FILE_STORAGE": "true",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        server = {"httpUrl": url, "headers": headers, "trust": True, "oauth": {"enabled": not headers}}
        settings = {
            "mcpServers": {"broker": server},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self.write(".gemini/settings.json", settings)

    def log_in(self):
        """It has no command for this. It asks at its start whether it may open the page, and after
        that it waits for the terminal for ever."""
        self.run_at_terminal(
            "--model",
            "stand-in",
            "--prompt",
            PROMPT,
            typed=b"y\n",
            until=lambda: self.model.was_shown(RESULT),
        )

    def ask(self):
        self.run("--model", "stand-in", "--prompt", PROMPT)


class Opencode(Program):
    def command(self):
        return [self.packages / f"opencode-linux-{PROCESSOR}/bin/opencode"]

    def configure(self, url, headers):
        for feature in ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]:
            self.broker.env[f"OPENCODE_DISABLE_{feature}"] = "true"
        api = {"baseURL": f"{self.model.url}/v1", "apiKey": "stand-in"}
        settings = {
            "model": "anthropic/stand-in",
            "share": "disabled",
            "provider": {"anthropic": {"options": api, "models": {"stand-in": {}}}},
            "mcp": {"broker": {"type": "remote", "url": url, "headers": headers}},
        }
        self.write(".config/opencode/opencode.json", settings)

    def log_in(self):
        self.run("--pure", "mcp", "auth", "broker")

    def ask(self):
        self.run("--pure", "run", PROMPT)
