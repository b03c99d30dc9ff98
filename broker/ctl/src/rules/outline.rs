//! What the backend is told of a rule's arguments.
//!
//! No guess finds every secret, so this works the other way round. An argument is sent only if it is
//! evidently harmless: the package or script, an option's name, or one of a few common words. Every
//! other value is [withheld](broker_text::withheld).

use broker_policy::Rule;
use broker_schema::runners::{self, Role};
use broker_text::name::is_variable_name;
use broker_text::withheld::marker;

use super::secrecy::{is_option_name, looks_secret, takes_secret};

#[rustfmt::skip]
const COMMON_WORDS: &[&str] = &[
    "stdio", "sse", "http", "mcp", "serve", "server", "start", "run", "connect",
    "true", "false", "debug", "info", "warn", "error",
];
/// Options whose value is harmless if it is a number.
const NUMERIC_OPTIONS: [&str; 2] = ["--port", "--timeout"];
/// Options whose value is `NAME` or `NAME=value`, for a variable.
const VARIABLE_OPTIONS: [&str; 2] = ["-e", "--env"];
/// A package's URL is sent only if it is at one of these, where a path holds no credential.
const PUBLIC_FORGES: [&str; 3] = [
    "https://github.com/",
    "https://gitlab.com/",
    "https://codeberg.org/",
];

/// The arguments that the backend is asked to want for `rule`.
pub fn outline(rule: &Rule) -> Vec<String> {
    let args = rule.requested_args();
    let roles = runners::roles(rule.program(), &args);
    let mut outlined = Vec::new();
    for (index, (arg, role)) in args.iter().zip(roles).enumerate() {
        let previous = index.checked_sub(1).map_or("", |before| &args[before]);
        outlined.push(outline_argument(rule, previous, arg, role, index));
    }
    outlined
}

fn outline_argument(rule: &Rule, previous: &str, arg: &str, role: Role, index: usize) -> String {
    // A password can look like anything, an option included.
    let may_be_secret = role == Role::Unknown && takes_secret(previous);
    let is_name = role == Role::Keyword || is_option_name(arg) || arg == "--";
    if !may_be_secret && (is_name || is_harmless(previous, arg, role)) {
        return arg.into();
    }
    let has_harmless_name = |(name, _): &(&str, &str)| {
        !may_be_secret && (is_option_name(name) || names_variable(previous, name))
    };
    let (name, value) = match arg.split_once('=').filter(has_harmless_name) {
        Some((name, value)) if !takes_secret(name) && is_harmless(name, value, role) => {
            return arg.into();
        }
        Some((name, value)) => (format!("{name}="), value),
        None => (String::new(), arg),
    };
    let braced = rule.placeholders.keys().map(|key| format!("{{{key}}}"));
    let placeholders: String = braced.filter(|braced| value.contains(braced)).collect();
    if placeholders == value {
        return arg.into();
    }
    format!("{name}{}{placeholders}", marker(index))
}

/// `option` is the word before `value`, or the one before its `=`.
fn is_harmless(option: &str, value: &str, role: Role) -> bool {
    COMMON_WORDS.contains(&value)
        || (NUMERIC_OPTIONS.contains(&option) && value.parse::<u32>().is_ok())
        || names_variable(option, value)
        || (matches!(role, Role::Target | Role::Dependency) && is_package(value))
}

fn names_variable(option: &str, name: &str) -> bool {
    let is_capital = |letter: char| letter.is_ascii_uppercase() || letter == '_';
    VARIABLE_OPTIONS.contains(&option) && is_variable_name(name) && name.chars().all(is_capital)
}

/// Whether `text` is no more than a package with its version, an image, a module or a script's path.
pub(super) fn is_package(text: &str) -> bool {
    let url = text.strip_prefix("git+").unwrap_or(text);
    let mut forges = PUBLIC_FORGES.iter();
    let name = forges.find_map(|forge| url.strip_prefix(forge));
    let name = name.unwrap_or(text);
    let is_usual = |letter: char| letter.is_alphanumeric() || "@/._-+:=~^<>[],".contains(letter);
    name.chars().all(is_usual) && !name.contains("://") && !looks_secret(text)
}

#[cfg(test)]
mod tests {
    use broker_policy::Placeholder;
    use proptest::prelude::*;

    use super::*;

    fn rule(words: Vec<String>) -> Rule {
        Rule {
            command: words[0].clone(),
            args: words[1..].to_vec(),
            placeholders: [("KEY".into(), Placeholder::Any(true))].into(),
            ..Rule::default()
        }
    }

    fn outlined(line: &str) -> String {
        outline(&rule(shlex::split(line).unwrap())).join(" ")
    }

    #[test]
    fn the_package_and_the_names_of_options_are_sent() {
        for (line, sent) in [
            ("npx -y @a/b@1.2 /srv", "-y @a/b@1.2 {ARG_3}"),
            (
                "uvx --from git+https://github.com/a/b@v1 b --transport stdio --db=x --port 80",
                "--from git+https://github.com/a/b@v1 b --transport stdio --db={ARG_6} --port 80",
            ),
            (
                "uv --directory /srv/a run python -m a.b x",
                "--directory {ARG_2} run python -m a.b {ARG_7}",
            ),
            (
                "docker run -i --rm -e TOKEN -e A=b -v /a:/b ghcr.io/a/b:1 x",
                "run -i --rm -e TOKEN -e A={ARG_7} -v {ARG_9} ghcr.io/a/b:1 {ARG_11}",
            ),
            ("npx -p a@1 b -v", "-p a@1 b -v"),
            ("node /srv/a/index.js x", "/srv/a/index.js {ARG_2}"),
            (
                "a {KEY} --token {KEY} --b={KEY} pg://me:{x}@db/{KEY}",
                "{KEY} --token {KEY} --b={KEY} {ARG_5}{KEY}",
            ),
        ] {
            assert_eq!(outlined(line), sent);
        }
    }

    #[test]
    fn no_other_value_is_sent_however_it_looks() {
        for line in [
            "a hush",
            "a hush=x",
            "a -phush",
            "a -p --hush",
            "a --password --hush",
            "a --password --hush=x",
            "a --login me/hush",
            "a --port hush",
            "a -e hush",
            "bash -c 'a --x hush' hush",
            "node -e hush",
            "npx --unknown hush a",
            "npx --registry https://hush.example a",
            "npx https://npm.example/hush/a.tgz",
            "uvx --from git+https://hush@github.com/a/b b",
            "uvx --from git+https://github.com/a/b?hush b",
            "java -Dpw=hush -jar a.jar",
            "docker run --unknown hush a",
        ] {
            assert!(!outlined(line).contains("hush"), "{line}");
        }
        assert_eq!(outlined("a --password true"), "--password {ARG_2}");
        assert_eq!(outlined("a --pin=1234"), "--pin={ARG_1}");
    }

    proptest! {
        #[test]
        fn a_rule_admits_its_own_outline(
            program in "npx|uv|docker|bash|a",
            args in prop::collection::vec("(-y|-e|-p|--from|--key|run|\\{KEY\\}|\\{ARG_1\\}|[-=a{}Z é]){0,4}", 0..6),
        ) {
            let rule = rule([vec![program], args].concat());
            prop_assert!(rule.is_requested_by(&rule.command, &outline(&rule)));
        }
    }
}
