//! What `broker up` prints on stdout once it can serve: the settings to paste into a client.

use std::io::Write;

use anyhow::Result;
use broker_disk::Places;
use broker_text::Secret;
use serde_json::json;

pub fn ready(origin: &str, token: &Secret, places: &Places, as_json: bool) -> Result<()> {
    let url = format!("{origin}/mcp");
    let token = token.expose();
    let mut stdout = std::io::stdout();
    if as_json {
        writeln!(stdout, "{}", json!({"url": url, "token": token}))?;
        return Ok(());
    }
    let headers = json!({"Authorization": format!("Bearer {token}")});
    let cursor = json!({"mcpServers": {"broker": {"url": url, "headers": headers}}});
    let vs_code = json!({"servers": {"broker": {"type": "http", "url": url, "headers": headers}}});
    let logs = places.logs.display();
    let sign_in_link = broker_gateway::local::sign_in_link(&places.gateway())?.into_exposed();
    writeln!(
        stdout,
        "
  URL        {url}
  Token      {token}
  Dashboard  {origin}{sign_in_link}

Claude Code:
  claude mcp add --transport http broker {url} --header \"Authorization: Bearer {token}\"

Cursor, in ~/.cursor/mcp.json:
  {cursor}

VS Code, in .vscode/mcp.json:
  {vs_code}

Logs are in {logs}. Ctrl-C stops everything."
    )?;
    Ok(())
}
