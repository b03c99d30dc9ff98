//! What the command lines of interpreters and package launchers say about where their code is.

use std::path::{Path, PathBuf};

const INTERPRETERS: [&str; 13] = [
    "node", "python", "deno", "bun", "tsx", "ruby", "perl", "php", "java", "dotnet", "sh", "bash",
    "zsh",
];
/// After one of these the code is not in a file, and any file named is data.
const INLINE: [&str; 4] = ["-c", "-e", "-m", "--eval"];
/// Node's options that name a file which it loads before the script. One of variables can set any option.
const PRELOADS: [&str; 6] = [
    "-r",
    "--require",
    "--import",
    "--loader",
    "--env-file",
    "--env-file-if-exists",
];
const SOURCE_ENDINGS: [&str; 8] = ["py", "js", "mjs", "cjs", "ts", "mts", "cts", "tsx"];
#[rustfmt::skip]
const PROJECT_OPTIONS: &[&str] = &[
    "--directory", "--project", "--from", "--with", "--with-editable", "--spec",
    "--prefix", "--package", "--dir", "--cwd", "-C",
];
const SUBCOMMANDS: [&str; 5] = ["run", "tool", "exec", "dlx", "x"];
/// Launchers' usual options that take no value.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "-y", "--yes", "-q", "--quiet", "--silent", "--bun", "--offline", "--isolated", "--frozen",
    "--locked", "--refresh", "--no-cache", "--no-project", "--native-tls",
];

/// Where a package launcher, which downloads a package and runs it, gets its packages.
#[derive(Clone, Copy)]
pub enum Ecosystem {
    Npm,
    Python,
}

/// `None` unless `program` is a package launcher.
pub fn ecosystem(program: &str) -> Option<Ecosystem> {
    match program {
        "npx" | "npm" | "pnpm" | "pnpx" | "yarn" | "bunx" => Some(Ecosystem::Npm),
        "uvx" | "uv" | "pipx" => Some(Ecosystem::Python),
        _ => None,
    }
}

pub fn is_launcher(program: &str) -> bool {
    ecosystem(program).is_some()
}

/// The file that an interpreter runs, which need not exist yet. `locate` gives an argument's path.
///
/// It is the first argument that is no option and is either spelled as a path or is a file. That
/// passes over an option's value, unless that is a path too and the option is none of [`PRELOADS`].
pub fn script(program: &str, args: &[String], locate: impl Fn(&str) -> PathBuf) -> Option<PathBuf> {
    if is_launcher(program) {
        // It is often run by way of another program, as in `npx tsx main.ts`.
        let mut files = args.iter().map(|arg| locate(arg));
        return files.find(|file| file.is_absolute() && is_source_file(file));
    }
    if !INTERPRETERS.contains(&program) {
        return None;
    }
    let mut words = args
        .iter()
        .take_while(|arg| !INLINE.contains(&arg.as_str()));
    while let Some(arg) = words.next() {
        if preloads_next(program, arg) {
            words.next();
        } else if let Some(file) = as_file(arg, &locate) {
            return Some(file);
        }
    }
    None
}

/// The files that Node's own options, which end at the script, have it load.
pub fn preloaded(program: &str, args: &[String], locate: impl Fn(&str) -> PathBuf) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let args = if is_node(program) { args } else { &[] };
    let mut words = args.iter().map(String::as_str);
    while let Some(word) = words.next().filter(|word| as_file(word, &locate).is_none()) {
        let value = match word.split_once('=') {
            Some((option, value)) if PRELOADS.contains(&option) => Some(value),
            None if preloads_next(program, word) => words.next(),
            _ => None,
        };
        files.extend(value.and_then(|value| as_file(value, &locate)));
    }
    files
}

/// Whether the word after `option` is a file to preload. Deno takes such a file only after `=`, and its
/// `-r` means something else.
fn preloads_next(program: &str, option: &str) -> bool {
    is_node(program) && program != "deno" && PRELOADS.contains(&option)
}

/// Whether it is Node, or takes the same options and finds packages as Node does.
pub fn is_node(program: &str) -> bool {
    ["node", "tsx", "bun", "deno"].contains(&program)
}

fn as_file(arg: &str, locate: impl Fn(&str) -> PathBuf) -> Option<PathBuf> {
    let file = locate(arg);
    let is_file =
        !arg.starts_with('-') && file.is_absolute() && (arg.contains('/') || file.is_file());
    is_file.then_some(file)
}

pub fn is_source_file(file: &Path) -> bool {
    let ending = file.extension().unwrap_or_default();
    SOURCE_ENDINGS.iter().any(|known| ending == *known)
}

/// The folders that a launcher is told to take a project from.
///
/// Its own options end at the package or command. A `--project` after that is the server's, and names
/// data. An option that we don't know is taken to have a value, which errs towards finding code.
pub fn projects<'a>(program: &str, args: &'a [String]) -> Vec<&'a str> {
    let mut named = Vec::new();
    let args = if is_launcher(program) { args } else { &[] };
    let has_subcommands = !matches!(program, "npx" | "pnpx" | "bunx" | "uvx");
    let mut words = args.iter().map(String::as_str).peekable();
    while let Some(word) = words.next().filter(|&word| word != "--") {
        if (has_subcommands && SUBCOMMANDS.contains(&word)) || SWITCHES.contains(&word) {
            continue;
        }
        if !word.starts_with('-') {
            // npm takes its options from anywhere before `--`.
            if program == "npm" {
                continue;
            }
            if !is_source_file(Path::new(word)) {
                named.push(word);
            }
            break;
        }
        let (option, value) = match word.split_once('=') {
            Some((option, value)) => (option, Some(value)),
            None => (word, words.next_if(|next| !next.starts_with('-'))),
        };
        if PROJECT_OPTIONS.contains(&option) {
            named.extend(value);
        }
    }
    // The others are the names of packages.
    named.retain(|word| word.starts_with(['/', '.', '~']));
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_data_file_is_not_taken_for_the_script() {
        let script = |program, line| script(program, &words(line), |arg| PathBuf::from(arg));
        assert_eq!(
            script("node", "--import tsx /app/main.ts /data"),
            Some("/app/main.ts".into())
        );
        assert_eq!(
            [
                script("python", "-m db --path /bin/sh"),
                script("cat", "/bin/sh")
            ],
            [None, None]
        );
    }

    #[test]
    fn a_launchers_project_is_told_from_its_servers_data() {
        for (program, line, expected) in [
            ("uv", "--directory /a run --project=/b --from pkg", "/a /b"),
            (
                "uv",
                "run --unknown --directory /a server --project /data",
                "/a",
            ),
            ("uvx", "--from pkg tool start --project /data", ""),
            ("npx", "-y tool --directory /data", ""),
            ("npx", "-y /a /data", "/a"),
            ("npm", "run start --prefix /a -- --prefix /data", "/a"),
            ("cat", "--project /data", ""),
        ] {
            assert_eq!(
                projects(program, &words(line)).join(" "),
                expected,
                "{line}"
            );
        }
    }
}
