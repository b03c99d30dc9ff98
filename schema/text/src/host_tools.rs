//! The two spellings of the names of `broker stdio`'s tools.
//!
//! It lists `files_read`, since model APIs refuse a slash in a name. It also answers to `files/read`,
//! the tool's name in mcpd and in broker 0.1.0. So whatever judges a tool by its name must know both.

/// The `title` in the `serverInfo` of `broker stdio`.
pub const SERVER_TITLE: &str = "broker host tools";
/// The key of a tool's `_meta` that holds its name with the slash.
pub const FORMER_NAME_KEY: &str = "broker/formerName";

const FAMILIES: [&str; 12] = [
    "auth",
    "cpu",
    "disks",
    "files",
    "kernel",
    "logs",
    "memory",
    "network",
    "processes",
    "services",
    "system",
    "users",
];

/// `files_read` for `files/read`, and the reverse. `None` for a name in no family of these tools.
pub fn other_spelling(name: &str) -> Option<String> {
    let (family, tool) = name.split_once(['/', '_'])?;
    let separator = if name[family.len()..].starts_with('/') {
        '_'
    } else {
        '/'
    };
    FAMILIES
        .contains(&family)
        .then(|| format!("{family}{separator}{tool}"))
}
