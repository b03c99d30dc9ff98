//! `broker gateway migrate`.

use anyhow::ensure;

use crate::serve::Storage;
use crate::store::{SQLITE_FILE, Store};

/// `target` is what `storage` opens, which must be PostgreSQL.
pub async fn run(storage: &Storage, target: &Store) -> anyhow::Result<()> {
    ensure!(
        target.is_shared(),
        "name the database to move to, with --database postgres://..."
    );
    let folder = storage.folder()?;
    ensure!(
        folder.join(SQLITE_FILE).exists(),
        "{} has no gateway to move: see --data",
        folder.display()
    );
    let rows = Store::open(&folder, None).await?.copy_to(target).await?;
    println!(
        "Copied {rows} rows. Every token works as before, and the SQLite file is left in place."
    );
    Ok(())
}
