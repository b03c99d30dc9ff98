//! What `broker up` prints on stdout once it can serve.

use std::io::Write;

use anyhow::Result;
use broker_disk::Places;
use broker_gateway::local;
use broker_text::Secret;
use serde_json::json;

use super::args::Args;

pub fn ready(origin: &str, token: &Secret, places: &Places, args: &Args) -> Result<()> {
    let url = format!("{origin}/mcp");
    let mut stdout = std::io::stdout();
    if args.json {
        writeln!(stdout, "{}", json!({"url": url, "token": token.expose()}))?;
        return Ok(());
    }
    // A service's output goes to a journal, which other accounts may read.
    if args.service {
        writeln!(stdout, "Serving {url}")?;
        return Ok(());
    }
    let logs = places.logs.display();
    let token_file = local::client_token_file(&places.gateway());
    let token_file = token_file.display();
    let sign_in_link = local::sign_in_link(&places.gateway())?.into_exposed();
    writeln!(
        stdout,
        "
  URL        {url}
  Dashboard  {origin}{sign_in_link}

To use it from Claude Code, Claude Desktop, Codex, Cursor, Gemini CLI, opencode, VS Code or Zed:
  broker ctl client add

Any other client needs the URL, and the bearer token in {token_file}.
To keep it running without this terminal: broker ctl install --local

Logs are in {logs}. Ctrl-C stops everything."
    )?;
    Ok(())
}
