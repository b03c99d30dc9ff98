//! The manual's examples, given to the real parsers. This is a module of the `broker` program, whose
//! command line it needs: most of the commands can't be run to find out.

use std::fs;
use std::path::Path;

use broker_disk::{Config, network};
use broker_policy::Policy;
use clap::{CommandFactory, Parser};
use serde_json::Value;

use crate::Cli;

/// A fenced block, or with the language `prose`, what stands between two.
struct Part {
    page: String,
    language: String,
    text: String,
}

fn parts() -> Vec<Part> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [top.join("docs"), top]
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let mut parts = Vec::new();
    for file in files
        .map(Result::unwrap)
        .filter(|file| file.path().extension() == Some("md".as_ref()))
    {
        for (index, text) in fs::read_to_string(file.path())
            .unwrap()
            .split("```")
            .enumerate()
        {
            let (language, text) = if index % 2 == 1 {
                text.split_once('\n').unwrap()
            } else {
                ("prose", text)
            };
            let page = file.file_name().display().to_string();
            parts.push(Part {
                page,
                language: language.into(),
                text: text.into(),
            });
        }
    }
    parts
}

/// Fails with every fault, and also if there was nothing to check.
fn check<T>(examples: impl Fn(&Part) -> Vec<T>, judge: impl Fn(&T) -> Result<(), String>) {
    let found: Vec<_> = parts()
        .iter()
        .flat_map(|part| {
            examples(part)
                .into_iter()
                .map(|example| (part.page.clone(), example))
        })
        .collect();
    let fault = |(page, example): &(String, T)| Some(format!("{page}: {}", judge(example).err()?));
    let faults: Vec<_> = found.iter().filter_map(fault).collect();
    assert!(
        !found.is_empty() && faults.is_empty(),
        "{}",
        faults.join("\n")
    );
}

/// The `broker` commands in a line of shell, each from that word on.
fn in_shell(line: &str) -> Vec<Vec<String>> {
    if let Some((before, rest)) = line.split_once("$(")
        && let Some((inner, after)) = rest.split_once(')')
    {
        return [in_shell(inner), in_shell(&format!("{before}OUTPUT{after}"))].concat();
    }
    let words = shlex::split(line).unwrap_or_else(|| panic!("not a line of shell: {line}"));
    let is_operator = |word: &String| {
        word.trim_start_matches('2')
            .starts_with(['|', '&', ';', '<', '>'])
    };
    words.split(is_operator).filter_map(in_words).collect()
}

fn in_words(words: &[String]) -> Option<Vec<String>> {
    let first = words.first()?;
    let is_wrapper = ["sudo", "ssh", "docker"].contains(&first.as_str()) || first.contains('=');
    let starts = |&at: &usize| {
        let is_broker = |word: &String| word == "broker" || word.ends_with("bin/broker");
        let is_an_account = at > 0 && words[at - 1] == "-u";
        is_broker(&words[at]) && !is_an_account && (at == 0 || is_wrapper || words[at - 1] == "--")
    };
    Some(words[(0..words.len()).find(starts)?..].to_vec())
}

/// Those in a client's settings, or in a policy.
fn in_settings(value: &Value) -> Vec<Vec<String>> {
    let words = [&value["command"]]
        .into_iter()
        .chain(value["args"].as_array().into_iter().flatten());
    let words: Vec<_> = words.filter_map(Value::as_str).map(String::from).collect();
    let below = value
        .as_object()
        .into_iter()
        .flat_map(|members| members.values())
        .flat_map(in_settings);
    below.chain(in_words(&words)).collect()
}

#[test]
fn every_command_in_a_code_block_is_accepted() {
    let commands = |part: &Part| {
        let text = part.text.replace("\\\n", " ");
        match part.language.as_str() {
            "sh" | "bash" => text.lines().flat_map(in_shell).collect(),
            "console" => text
                .lines()
                .filter_map(|line| line.strip_prefix("$ "))
                .flat_map(in_shell)
                .collect(),
            "json" if text.contains("\"command\"") => {
                in_settings(&serde_json::from_str(&text).unwrap())
            }
            "toml" => in_settings(&toml::from_str(&text).unwrap_or_default()),
            _ => Vec::new(),
        }
    };
    check(commands, |words| match Cli::try_parse_from(words) {
        Err(error) if error.use_stderr() => Err(format!("{}: {error}", words.join(" "))),
        _ => Ok(()),
    });
}

/// Prose gives parts of commands and synopses, so only their names are checked.
#[test]
fn every_subcommand_and_option_in_prose_exists() {
    let spans = |part: &Part| {
        let spans = part
            .text
            .split('`')
            .skip(1)
            .step_by(2)
            .filter(|_| part.language == "prose");
        spans
            .filter_map(|span| span.trim_start_matches("sudo ").strip_prefix("broker "))
            .map(String::from)
            .collect()
    };
    let mut top = Cli::command();
    top.build();
    check(spans, |span: &String| {
        let mut command = &top;
        let words = span
            .split_whitespace()
            .map(|word| word.trim_matches(['[', ']']));
        for word in words.take_while(|&word| word != "--") {
            let unknown = || format!("`broker {span}`: there is no {word}");
            if let Some(long) = word.strip_prefix("--") {
                let long = long.split('=').next();
                command
                    .get_arguments()
                    .find(|option| option.get_long() == long)
                    .ok_or_else(unknown)?;
            } else if command.has_subcommands()
                && word.chars().all(|letter| letter.is_ascii_lowercase())
            {
                command = command.find_subcommand(word).ok_or_else(unknown)?;
            }
        }
        Ok(())
    });
}

#[test]
fn every_toml_example_is_read_by_the_parser_of_its_file() {
    let examples =
        |part: &Part| Vec::from_iter((part.language == "toml").then(|| part.text.clone()));
    check(examples, |text| {
        read_toml(text).map_err(|error| format!("{error}, in:\n{text}"))
    });
}

/// The keys say which file it is. Two of the parsers skip unknown keys, which an example must not have.
fn read_toml(text: &str) -> anyhow::Result<()> {
    let table: toml::Table = text.parse()?;
    let policy = |text: &str| Policy::parse("policy.toml".as_ref(), text).map(drop);
    if table.contains_key("servers") {
        policy(text)?;
    } else if table.contains_key("backend_url") {
        let kept = toml::Table::try_from(toml::from_str::<Config>(text)?)?;
        anyhow::ensure!(
            table.keys().all(|key| kept.contains_key(key)),
            "not a key of config.toml"
        );
    } else if table.keys().all(|key| *key == key.to_uppercase()) {
        let known = [&network::PROXY[..], &network::TRUST, &network::REGISTRY].concat();
        let settings: network::Settings = toml::from_str(text)?;
        anyhow::ensure!(
            settings.keys().all(|key| known.contains(&key.as_str())),
            "not a key of network.toml"
        );
    } else {
        let command = if table.contains_key("command") {
            ""
        } else {
            "command = 'example'"
        };
        policy(&format!("[servers.example]\n{command}\n{text}"))?;
    }
    Ok(())
}
