//! Paths on the command line. An MCP client starts us without a shell, so nothing has expanded a
//! `~`.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

pub fn path_parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(expand)
}

fn expand(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}
