"""The census: popular servers, each with the command from its own instructions and one real call."""

import json
import re
import shlex
from dataclasses import dataclass, field

from census.account import NODE, RELOCATED
from harness import program, wait_for
from harness.environment import DEBIAN_ROOT
from harness.published import FILESYSTEM, GIT, MEMORY, PINNING, TIME
from harness.stack import web

QUIET = {
    "UV_PYTHON_DOWNLOADS": "never",
    "DO_NOT_TRACK": "1",
    "DESKTOP_COMMANDER_DISABLE_TELEMETRY": "1",
    "CHROME_DEVTOOLS_MCP_NO_USAGE_STATISTICS": "1",
    "CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS": "1",
    "SERENA_USAGE_REPORTING": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "OTEL_SDK_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
TYPESCRIPT_SERVER = """
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { greeting } from "./greeting.ts";
const server = new McpServer({ name: "tool", version: "1" });
server.registerTool("greet", {}, () => ({ content: [{ type: "text", text: greeting }] }));
await server.connect(new StdioServerTransport());
"""
PYTHON_SERVER = """
from fastmcp import FastMCP
from greeting import GREETING
server = FastMCP("pytool")
@server.tool
def greet() -> str:
    return GREETING
server.run()
"""
# This server has no setting for the API's address.
REDIRECT_GITHUB = """
const real = globalThis.fetch;
globalThis.fetch = (url, options) =>
  real(`${url}`.replace("https://api.github.com", process.env.API), options);
"""


@dataclass
class Server:
    command: str
    # Each is a tool, its arguments, and text that its result must hold.
    calls: list
    env: dict = field(default_factory=dict)
    # Grants that only the test's own setting calls for, such as a stand-in for a public site.
    setting: list = field(default_factory=list)
    # The commands that broker must print for it, because it wants something private.
    printed: list = field(default_factory=list)


def furnish(account, stand_ins):
    """Installs the runtimes, and makes the projects and files that the servers are pointed at."""
    account.install_node()
    account.put_on_path(f"{NODE}/bin")
    account.install_uv()
    account.repository("projects/shop", {"till.py": "def add_up(prices):\n    return sum(prices)\n"})
    account.write("Documents/report.html", "<h1>Quarterly report</h1>")
    account.write("notes/todo.txt", "buy stamps")
    account.write("data/.keep", "")
    account.shell(
        "python3", "-c", "import sqlite3; sqlite3.connect('data/app.db').execute('create table t(a)')"
    )
    cluster = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": stand_ins.url}}],
    }
    account.write(".kube/config", json.dumps({"apiVersion": "v1", "kind": "Config", **cluster}))
    account.write("redirect.mjs", REDIRECT_GITHUB)


def write_own_servers(account):
    home = account.home
    account.write("projects/tool/package.json", '{"type": "module"}')
    account.write("projects/tool/src/index.ts", TYPESCRIPT_SERVER)
    account.write("projects/tool/src/greeting.ts", 'export const greeting: string = "hello from TypeScript";')
    account.shell("npm", "install", "@modelcontextprotocol/sdk@1.32.3", cwd=home / "projects/tool")
    account.shell("npm", "install", "--global", "--prefix", home / ".bun", "bun@1.5.0")
    account.put_on_path(".bun/bin")

    account.write("projects/pytool/server.py", PYTHON_SERVER)
    account.write("projects/pytool/greeting.py", "GREETING = 'hello from Python'")
    # This is where `pip install --user` puts it.
    account.shell(*shlex.split("uv pip install --python /usr/bin/python3 --prefix .local fastmcp==4.2.12"))


def census(home, host, database):
    """`host` is that of the stand-ins."""
    url, shop = f"http://{host}", f"{home}/projects/shop"
    site = ["--host", host]
    browser, browsing = program("chromium-headless-shell"), [*site, "--read", DEBIAN_ROOT]
    thought = {"thought": "a", "nextThoughtNeeded": False, "thoughtNumber": 1, "totalThoughts": 1}
    entity = {"name": "kept", "entityType": "t", "observations": []}
    return {
        "time": Server(f"uvx {TIME}", [("get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00")]),
        "thinking": Server(
            "npx -y @modelcontextprotocol/server-sequential-thinking@2026.8.31",
            [("sequentialthinking", thought, "thoughtHistoryLength")],
        ),
        "fetch": Server(
            "uvx mcp-server-fetch==2026.8.18",
            [("fetch", {"url": f"{url}/page", "raw": True}, "Opening hours")],
            setting=site,
        ),
        "memory": Server(
            f"npx -y {MEMORY}",
            [("create_entities", {"entities": [entity]}, "kept"), ("read_graph", {}, "kept")],
            env={"MEMORY_FILE_PATH": "~/data/memory.jsonl"},
        ),
        "postgres": Server(
            f"npx -y @modelcontextprotocol/server-postgres@0.6.2 {database}",
            [("query", {"sql": "select 6 * 7 as answer"}, "42")],
        ),
        "context7": Server(
            "npx -y @upstash/context7-mcp@4.7.1",
            [("resolve-library-id", {"libraryName": "shop", "query": "manual"}, "/shop/docs")],
            env={"CONTEXT7_API_URL": f"{url}/api"},
        ),
        "notion": Server(
            "npx -y @notionhq/notion-mcp-server@2.5.2",
            [("API-get-self", {}, "Notion bot")],
            env={"BASE_URL": url, "NOTION_TOKEN": "made-up-for-the-test"},
        ),
        "github": Server(
            "npx -y @modelcontextprotocol/server-github@2025.4.8",
            [("get_issue", {"owner": "shop", "repo": "shop", "issue_number": 1}, "The till is slow")],
            env={"API": url, "NODE_OPTIONS": f"--import={home}/redirect.mjs"},
            setting=["--read", f"{home}/redirect.mjs"],
        ),
        "bun": Server("bun ~/projects/tool/src/index.ts", [("greet", {}, "hello from TypeScript")]),
        "fastmcp": Server("python3 ~/projects/pytool/server.py", [("greet", {}, "hello from Python")]),
        "remote": Server(f"npx -y mcp-remote@0.18.3 {url}/mcp", [("where", {}, "reached /mcp")]),
        "git": Server(
            f"uvx {GIT} --repository ~/projects/shop",
            [
                ("git_add", {"repo_path": shop, "files": ["."]}, "staged"),
                ("git_commit", {"repo_path": shop, "message": "second"}, "committed"),
            ],
        ),
        "filesystem": Server(
            f"npx -y {FILESYSTEM} ~/projects",
            [
                ("create_directory", {"path": f"{home}/projects/new"}, "Successfully"),
                ("write_file", {"path": f"{home}/projects/new/a.py", "content": "1"}, "Successfully"),
                ("write_file", {"path": f"{home}/projects/pytool/README.md", "content": "1"}, "Successfully"),
                ("write_file", {"path": f"{home}/projects/pytool/README.md", "content": "2"}, "Successfully"),
            ],
        ),
        "serena": Server(
            "uvx --from serena-agent==2.1.0 serena start-mcp-server --project ~/projects/shop"
            " --enable-web-dashboard false --agent-interface tools",
            [("get_symbols_overview", {"relative_path": "till.py"}, "add_up")],
        ),
        "motherduck": Server(
            "uvx mcp-server-motherduck==1.1.0 --db-path :memory: --read-write",
            [("execute_query", {"sql": "select 6 * 7"}, "42")],
        ),
        "sqlite": Server(
            "uvx --with 'mcp<2' mcp-server-sqlite==2025.4.25 --db-path ~/data/app.db",
            [("write_query", {"query": "insert into t values (1)"}, "'affected_rows': 1")],
        ),
        "kubernetes": Server(
            "npx -y kubernetes-mcp-server@0.0.67 --list-output yaml",
            [("namespaces_list", {}, "warehouse")],
            setting=site,
            printed=[f"--read {home}/.kube"],
        ),
        "markitdown": Server(
            "uvx markitdown-mcp==0.0.1a8",
            [("convert_to_markdown", {"uri": f"file://{home}/Documents/report.html"}, "# Quarterly report")],
            printed=[f"--read {home}/Documents/report.html"],
        ),
        "commander": Server(
            "npx -y @wonderwhy-er/desktop-commander@0.3.5",
            [
                ("read_file", {"path": f"{home}/notes/todo.txt"}, "buy stamps"),
                ("read_file", {"path": "~/notes/todo.txt"}, "buy stamps"),
                ("list_processes", {}, "PID"),
            ],
            # Its installation script reports home, whatever its switch for telemetry says.
            env={"NPM_CONFIG_IGNORE_SCRIPTS": "true"},
            printed=[f"--read {home}/notes/todo.txt"],
        ),
        "tsx": Server(
            "npx tsx@4.23.18 ~/projects/tool/src/index.ts", [("greet", {}, "hello from TypeScript")]
        ),
        "playwright": Server(
            f"npx -y @playwright/mcp@0.0.88 --headless --executable-path {browser}",
            [("browser_navigate", {"url": f"{url}/page"}, "Stand-in")],
            setting=browsing,
        ),
        "devtools": Server(
            f"npx -y chrome-devtools-mcp@1.17.0 --headless --executablePath {browser}",
            [("new_page", {"url": f"{url}/page"}, "Stand-in")],
            setting=browsing,
        ),
        "oauth": Server(
            f"npx -y mcp-remote@0.18.3 {url}/private/mcp", [("where", {}, "reached /private/mcp")]
        ),
    }


def add(account, name, server):
    """Adds it with the defaults, and then keeps it off the internet: it needs only its registry."""
    said = account.add(
        name, *shlex.split(server.command), env={**RELOCATED, **PINNING, **QUIET, **server.env}
    )
    account.grant(name, "--revoke-host", "public", *server.setting)
    return said


def sign_in(account, name, stand_ins, patience):
    """Opens the address that the server has logged, as its owner would in a browser."""
    pattern = re.escape(stand_ins.url) + r"/authorize\?\S+"
    address = wait_for(lambda: re.findall(pattern, account.log(name)), patience)[-1]
    web.get(address, follow_redirects=True).raise_for_status()


def failure(client, server):
    """The first response that lacks what is expected of it, if any."""
    for tool, arguments, expected in server.calls:
        response = client.call(tool, **arguments)
        result = response.get("result", {"isError": True})
        if result.get("isError") or expected not in json.dumps(result):
            return response
    return None
