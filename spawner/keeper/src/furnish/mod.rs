//! Putting the [`Furnishings`] in a server's private home.
//!
//! The server controls all that is in its home, links and FIFOs included. So this runs with the
//! server's own rights, inside its sandbox, and opens nothing but regular files.

mod links;
mod moving_out;
mod relocating;
mod safekeeping;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use broker_disk::remote::LOGINS_FOLDER;
use broker_disk::{files, paths};
use broker_policy::{Content, Furnishings, LaunchDetails, RelocatedData};

/// Where git looks for a user's settings. The first that is free refers to the generated ones.
const GIT_FILES: [&str; 2] = [".config/git/config", ".gitconfig"];
/// What a private home keeps to itself. Launchers must be able to write their caches, and they take
/// code and settings from the last four, which another server may be able to write in the real home.
const PRIVATE: [&str; 14] = [
    Furnishings::FOLDER,
    RelocatedData::FOLDER,
    LOGINS_FOLDER,
    "tmp",
    ".shm",
    ".npm",
    ".cache/uv",
    ".cache/pip",
    ".cache/deno",
    ".local/share/uv",
    "node_modules",
    "package.json",
    "pyproject.toml",
    "uv.toml",
];

/// `log` is the server's stderr.
pub fn furnish(launch: &LaunchDetails, log: &mut dyn Write) -> io::Result<()> {
    let home = &launch.home;
    files::private_dir(&home.join("tmp"))?;
    files::private_dir(&home.join(Furnishings::FOLDER))?;
    for file in &launch.furnishings.files {
        let content = match &file.content {
            Content::Text(text) => text.clone().into_bytes(),
            Content::Joined(parts) => join(parts, log),
        };
        write_own(home, &file.name, &content)?;
    }

    let mut generated = launch.furnishings.files.iter();
    let has_git_settings = generated.any(|file| file.name == Furnishings::GIT_SETTINGS);
    for name in GIT_FILES.map(Path::new) {
        let links = &launch.furnishings.links;
        let is_granted = links
            .iter()
            .any(|link| name.starts_with(link) && link != Path::new(""));
        if (is_granted || !has_git_settings) && is_git_reference(home, name) {
            remove(home, name)?;
        }
    }
    links::update(launch, log)?;
    if has_git_settings {
        refer_to_git_settings(home)?;
    }
    if let Some(data) = &launch.furnishings.relocated {
        relocating::relocate(data, home, log)?;
    }
    safekeeping::keep_stored_files(launch, log);
    moving_out::follow_home(launch, log);
    Ok(())
}

fn join(parts: &[PathBuf], log: &mut dyn Write) -> Vec<u8> {
    let mut joined = Vec::new();
    for part in parts {
        match read(part) {
            Some(content) => joined.extend(content),
            None => note(log, format_args!("can't read {}", part.display())),
        }
        joined.push(b'\n');
    }
    joined
}

fn git_reference() -> String {
    let file = Path::new(Furnishings::FOLDER).join(Furnishings::GIT_SETTINGS);
    format!("[include]\n\tpath = ~/{}\n", file.display())
}

/// False once the server has added settings of its own to the file.
fn is_git_reference(home: &Path, name: &Path) -> bool {
    has_only_folders_above(home, name)
        && read(&home.join(name)) == Some(git_reference().into_bytes())
}

fn refer_to_git_settings(home: &Path) -> io::Result<()> {
    for name in GIT_FILES.map(Path::new) {
        let file = home.join(name);
        if read(&file).is_some_and(|content| content.starts_with(git_reference().as_bytes())) {
            break;
        }
        if has_only_folders_above(home, name) && file.symlink_metadata().is_err() {
            files::private_dir(file.parent().unwrap_or(home))?;
            return fs::write(file, git_reference());
        }
    }
    Ok(())
}

/// Whether all that exists above `name` is a real folder. Through a link we would be changing the
/// owner's files.
fn has_only_folders_above(home: &Path, name: &Path) -> bool {
    name.ancestors().skip(1).all(|above| {
        let found = home.join(above).symlink_metadata();
        found.map_or(true, |found| found.is_dir())
    })
}

fn is_private(name: &Path) -> bool {
    PRIVATE.iter().any(|private| name.starts_with(private))
}

/// The names, relative to `home`, of the entries in its folder `name`.
fn names_in(home: &Path, name: &Path) -> Vec<PathBuf> {
    let entries = paths::children(&home.join(name));
    let names = entries.iter().filter_map(|entry| entry.file_name());
    names.map(|entry| name.join(entry)).collect()
}

/// Removes a file or a link, and the folders that this leaves empty.
fn remove(home: &Path, name: &Path) -> io::Result<()> {
    match fs::remove_file(home.join(name)) {
        // Another process of this server may be starting too.
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    for folder in name.ancestors().skip(1) {
        if folder == Path::new("") || fs::remove_dir(home.join(folder)).is_err() {
            break;
        }
    }
    Ok(())
}

fn read(file: &Path) -> Option<Vec<u8>> {
    file.is_file().then(|| fs::read(file).ok())?
}

fn own_file(home: &Path, name: &str) -> PathBuf {
    home.join(Furnishings::FOLDER).join(name)
}

/// Replaces the file in one step, since another process of this server may be reading it.
fn write_own(home: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let file = own_file(home, name);
    if read(&file).as_deref() == Some(content) {
        return Ok(());
    }
    let draft = file.with_added_extension(std::process::id().to_string());
    let _ = fs::remove_file(&draft);
    fs::File::create_new(&draft)?.write_all(content)?;
    fs::rename(draft, file)
}

fn note(log: &mut dyn Write, text: std::fmt::Arguments) {
    let _ = writeln!(log, "broker: {text}");
}
