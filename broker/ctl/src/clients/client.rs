//! The clients that we know, and where each keeps its settings.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use clap::ValueEnum;

/// The variants that can be named on the command line are those whose settings we can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    Opencode,
    Vscode,
    Zed,
    #[value(skip)]
    Cline,
    #[value(skip)]
    Goose,
    #[value(skip)]
    Windsurf,
}

impl fmt::Display for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
            Self::Vscode => "VS Code",
            Self::Zed => "Zed",
            Self::Cline => "Cline",
            Self::Goose => "goose",
            Self::Windsurf => "Windsurf",
        })
    }
}

impl Client {
    pub fn all() -> impl Iterator<Item = Self> {
        let read_only = [Self::Cline, Self::Goose, Self::Windsurf];
        Self::writable().chain(read_only)
    }

    pub fn writable() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// Its name on the command line, in file names and in servers' names.
    pub fn id(self) -> String {
        match self.to_possible_value() {
            Some(value) => value.get_name().into(),
            None => self.to_string().to_lowercase(),
        }
    }

    /// The key that its servers stand under.
    pub fn server_table(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Opencode => "mcp",
            Self::Vscode => "servers",
            Self::Zed => "context_servers",
            Self::Goose => "extensions",
            _ => "mcpServers",
        }
    }

    /// Whether its user can turn tools off in a database of its own, which we don't read.
    pub fn has_hidden_switches(self) -> bool {
        matches!(self, Self::ClaudeDesktop | Self::Cursor | Self::Vscode)
    }

    /// The folder of its own files. It exists once the client has been run.
    pub fn folder(self, home: &Path) -> PathBuf {
        match self {
            Self::ClaudeCode => variable("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude")),
            Self::ClaudeDesktop => application_folder(home, "Claude"),
            Self::Codex => variable("CODEX_HOME").unwrap_or(home.join(".codex")),
            Self::Cursor => home.join(".cursor"),
            Self::Gemini => variable("GEMINI_CLI_HOME")
                .unwrap_or(home.into())
                .join(".gemini"),
            Self::Opencode => config_home(home).join("opencode"),
            Self::Vscode => application_folder(home, "Code/User"),
            Self::Zed if cfg!(target_os = "macos") => home.join(".config/zed"),
            Self::Zed => config_home(home).join("zed"),
            Self::Cline => home.join(".cline/data/settings"),
            Self::Goose => config_home(home).join("goose"),
            Self::Windsurf => home.join(".codeium/windsurf"),
        }
    }

    /// The file that holds the account's servers, and that our entry goes into.
    pub fn main_file(self, home: &Path) -> PathBuf {
        let folder = self.folder(home);
        let name = match self {
            Self::ClaudeCode => {
                let folder = variable("CLAUDE_CONFIG_DIR").unwrap_or(home.into());
                return folder.join(".claude.json");
            }
            Self::ClaudeDesktop => "claude_desktop_config.json",
            Self::Codex => "config.toml",
            Self::Cursor | Self::Vscode => "mcp.json",
            Self::Gemini | Self::Zed => "settings.json",
            Self::Opencode if folder.join("opencode.jsonc").exists() => "opencode.jsonc",
            Self::Opencode => "opencode.json",
            Self::Cline => "cline_mcp_settings.json",
            Self::Goose => "config.yaml",
            Self::Windsurf => "mcp_config.json",
        };
        folder.join(name)
    }

    /// Every file of the account's that it takes servers from, or did in an earlier version.
    pub fn account_files(self, home: &Path) -> Vec<PathBuf> {
        let folder = self.folder(home);
        let mut files = vec![self.main_file(home)];
        let older = match self {
            Self::Opencode => vec![folder.join("opencode.json"), folder.join("config.json")],
            Self::Vscode => vec![folder.join("settings.json")],
            Self::Cline => {
                let extension = "globalStorage/saoudrizwan.claude-dev/settings";
                let folder = Self::Vscode.folder(home).join(extension);
                vec![folder.join("cline_mcp_settings.json")]
            }
            _ => Vec::new(),
        };
        files.extend(older);
        files.dedup();
        files
    }

    /// The files that it takes a project's servers from, below the project's folder.
    pub fn project_files(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &[".mcp.json"],
            Self::Codex => &[".codex/config.toml"],
            Self::Cursor => &[".cursor/mcp.json"],
            Self::Gemini => &[".gemini/settings.json"],
            Self::Opencode => &[
                ".opencode/opencode.json",
                ".opencode/opencode.jsonc",
                "opencode.json",
                "opencode.jsonc",
            ],
            Self::Vscode => &[".vscode/mcp.json"],
            Self::Zed => &[".zed/settings.json"],
            Self::ClaudeDesktop | Self::Cline | Self::Goose | Self::Windsurf => &[],
        }
    }

    pub fn is_installed(self, home: &Path) -> bool {
        self.main_file(home).exists() || self.folder(home).is_dir()
    }
}

/// The folder that an environment variable names.
fn variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

fn config_home(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config"))
}

/// Where a desktop application keeps its files: in this system's place for that, unless it has them
/// only in the other system's.
fn application_folder(home: &Path, name: &str) -> PathBuf {
    let linux = config_home(home).join(name);
    let macos = home.join("Library/Application Support").join(name);
    let [usual, other] = if cfg!(target_os = "macos") {
        [macos, linux]
    } else {
        [linux, macos]
    };
    if other.is_dir() && !usual.is_dir() {
        other
    } else {
        usual
    }
}
