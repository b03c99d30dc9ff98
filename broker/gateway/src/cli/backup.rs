//! `broker gateway backup`.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::serve::Storage;
use crate::store::SQLITE_FILE;

#[derive(clap::Args)]
#[group(id = "backup")]
pub struct Args {
    /// The file to make. To restore it, put it in an empty --data folder as gateway.db
    file: PathBuf,
}

pub async fn run(storage: &Storage, args: Args) -> anyhow::Result<()> {
    ensure!(
        storage.database.is_none(),
        "back a PostgreSQL database up with pg_dump"
    );
    let source = storage.folder()?.join(SQLITE_FILE);
    let file = std::path::absolute(args.file)?;
    ensure!(
        source.exists(),
        "there is no {}: name the gateway's folder with --data",
        source.display()
    );
    ensure!(
        !file.exists(),
        "{} exists already: choose another name",
        file.display()
    );
    // A temporary file is readable only by its owner, and is renamed once the copy is complete. So a
    // backup is never open to others, and a partial one never has the chosen name.
    let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file));
    let draft = draft.with_context(|| format!("can't write {}", file.display()))?;
    storage.open().await?.copy_sqlite(draft.path()).await?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(&file)?;
    Ok(())
}
