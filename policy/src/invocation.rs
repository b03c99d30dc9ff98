//! What the command lines of interpreters and package launchers say about where their code is.

use std::path::PathBuf;

const INTERPRETERS: [&str; 13] = [
    "node", "python", "deno", "bun", "tsx", "ruby", "perl", "php", "java", "dotnet", "sh", "bash",
    "zsh",
];
/// After one of these the code is not in a file, and any file named is data.
const INLINE: [&str; 4] = ["-c", "-e", "-m", "--eval"];
const PROJECT_OPTIONS: [&str; 4] = ["--directory", "--project", "--prefix", "--from"];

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
/// passes over the values of options, as in `node --import tsx main.ts`.
pub fn script(program: &str, args: &[String], locate: impl Fn(&str) -> PathBuf) -> Option<PathBuf> {
    if !INTERPRETERS.contains(&program) {
        return None;
    }
    for arg in args
        .iter()
        .take_while(|arg| !INLINE.contains(&arg.as_str()))
    {
        let file = locate(arg);
        if !arg.starts_with('-') && file.is_absolute() && (arg.contains('/') || file.is_file()) {
            return Some(file);
        }
    }
    None
}

/// The folders that a launcher is told to take a project from.
pub fn projects<'a>(program: &str, args: &'a [String]) -> impl Iterator<Item = &'a str> {
    let args = if is_launcher(program) { args } else { &[] };
    let as_two_words = args
        .windows(2)
        .map(|pair| (pair[0].as_str(), pair[1].as_str()));
    let as_one_word = args.iter().filter_map(|arg| arg.split_once('='));
    as_two_words
        .chain(as_one_word)
        // `--from` also takes the name of a package.
        .filter(|(option, value)| {
            PROJECT_OPTIONS.contains(option) && value.starts_with(['/', '.', '~'])
        })
        .map(|(_, folder)| folder)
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
    fn a_launchers_project_is_found_in_either_spelling() {
        assert_eq!(
            projects("uv", &words("--directory /a run --project=/b --from pkg"))
                .collect::<Vec<_>>(),
            ["/a", "/b"]
        );
    }
}
