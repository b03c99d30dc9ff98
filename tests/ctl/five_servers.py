"""An account with five servers, two of them remote, spread over Claude Code, Codex and Cursor."""

import json

from connect.peers import Legacy, Server, result

TOOLS = ["db_report", "files_report", "notes_report", "tickets_echo", "wiki_echo"]


def remote(broker, header, key):
    """Starts a server with the tool `echo`, which wants this header. Returns its URL."""
    legacy = Legacy()

    def route(request):
        if request.headers[header] != key:
            return 403, b""
        if request.rpc == "tools/list":
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ["echo", "erase"]]
            return 200, result(request, tools=tools)
        return legacy(request)

    return broker.enter_context(Server(route)).url + "/mcp"


def set_up(person, codex_settings=""):
    """Each remote server also has `erase`, which its client denies."""
    python, script = person.probe
    wiki = remote(person.broker, "Authorization", "Bearer pl4nted-wiki")
    tickets = remote(person.broker, "X-Key", "pl4nted-tickets")
    servers = {
        "notes": {"type": "stdio", "command": python, "args": [script], "env": {"API_KEY": "pl4nted-notes"}},
        "wiki": {"type": "http", "url": wiki, "headers": {"Authorization": "Bearer pl4nted-wiki"}},
    }
    person.write(".claude.json", {"numStartups": 3, "mcpServers": servers, "theme": "dark"})
    person.write(".claude/settings.json", {"permissions": {"deny": ["mcp__wiki__erase"]}})
    person.write(
        ".codex/config.toml",
        f"""# Mine
{codex_settings}
[mcp_servers.db] # the shop's
command = "{python}"
args = ["{script}", "--db"]

[mcp_servers.tickets]
url = "{tickets}"
disabled_tools = ["erase"]

[mcp_servers.tickets.http_headers]
X-Key = "pl4nted-tickets"
""",
    )
    files = json.dumps({"command": python, "args": [script, "--files"]})
    person.write(
        ".cursor/mcp.json", f'{{\r\n\t// Mine\r\n\t"mcpServers": {{\r\n\t\t"files": {files},\r\n\t}}\r\n}}'
    )
