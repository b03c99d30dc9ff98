//! `broker gateway audit`.

use std::io::{ErrorKind, Write};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;

use super::{Owner, user_named};
use crate::store::{Filter, Store};

#[derive(clap::Args)]
#[group(id = "audit")]
pub struct Args {
    #[command(flatten)]
    owner: Owner,
    /// Only the entries from the last 2h, 7d or the like
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only the entries with all of these words
    #[arg(value_name = "WORD", num_args = ..=Filter::WORDS)]
    words: Vec<String>,
}

pub async fn run(store: &Store, args: Args) -> anyhow::Result<()> {
    let mut filter = Filter {
        words: args.words.join(" "),
        ..Filter::default()
    };
    if let Some(name) = &args.owner.user {
        filter.owner = Some(user_named(store, name).await?.id);
    }
    let since = SystemTime::UNIX_EPOCH
        .elapsed()?
        .saturating_sub(args.since.unwrap_or(Duration::MAX));
    filter.since = since.as_micros() as i64;
    let mut pieces = pin!(store.export_audit(filter));
    while let Some(lines) = pieces.try_next().await? {
        match std::io::stdout().write_all(lines.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            outcome => outcome?,
        }
    }
    Ok(())
}
