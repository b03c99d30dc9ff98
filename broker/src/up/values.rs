//! Taking over the values that release 0.1 stored for `broker up`.

use anyhow::Result;
use broker_disk::stored::VersionedFile;
use broker_disk::{BackendValues, Places, files};

/// That release had one `values.json` for both daemons. The file is left as it is, since the
/// logged-in daemon may be using it.
pub fn copy_from_shared_file(places: &Places) -> Result<()> {
    let own_file = places.of_local_daemon().values();
    if own_file.exists() {
        return Ok(());
    }
    let mut values = BackendValues::load(&places.values())?;
    // Only a backend on this machine is reached by plain http.
    let is_on_this_machine = |backend: &String| backend.starts_with("http://");
    values.backends.retain(|key, _| is_on_this_machine(key));
    values.owners.retain(|key, _| is_on_this_machine(key));
    Ok(files::replace(&own_file, &values.to_bytes(), 0o600)?)
}
