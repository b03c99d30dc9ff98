//! The files that the owner's tools run, or take commands from, without being asked to.
//!
//! A server that could write one would run code outside its sandbox the next time that the owner
//! entered the folder, opened it in an editor, or used git there. In a write grant they are
//! therefore read-only, at any depth and in any letter case, unless the rule names them.

pub mod names;
pub mod repositories;

/// Protected with all that lies in them. These are names and not paths, such as
/// `.vscode/tasks.json`, so that a link in place of the folder can't lead round one.
#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    // Shells' hooks for entering a folder.
    ".envrc", ".direnv", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", ".mise",
    // Where managers of git's hooks keep them, and Mercurial's settings.
    ".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml",
    ".lefthook.yml", "lefthook-local.yml", "hgrc",
    // MCP clients and coding agents.
    ".mcp.json", ".claude", ".claude.json", ".codex", ".cursor", ".gemini", ".opencode",
    "opencode.json", "opencode.jsonc", ".windsurf", ".continue", ".roo", ".kiro", ".amazonq",
    // Editors.
    ".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json", ".exrc", ".nvimrc",
    ".nvim.lua", ".dir-locals.el",
];

/// Names that end in one of these are protected likewise.
pub const ENDINGS: &[&str] = &[".code-workspace"];

/// This entry can't be made, removed or replaced, since as a file or a link it points git to a
/// folder of someone's choice. What lies in it can change, except for [`IN_GIT_FOLDER`].
pub const GIT: &str = ".git";

/// Protected in any folder that git takes for a repository's own: `.git`, those of its submodules
/// and worktrees, and a bare repository. git renames a `.lock` file over the file that it updates.
pub const IN_GIT_FOLDER: &[&str] = &[
    "hooks",
    "config",
    "config.lock",
    "config.worktree",
    "config.worktree.lock",
    "commondir",
];
