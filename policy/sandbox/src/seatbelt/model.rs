//! A reader of profiles, and a model of how Seatbelt applies their path rules, for tests on any system.
//!
//! An operation is judged by the last rule that names it and matches. Only if there is none do the
//! rules for its family count, such as `file-write*`, and then those for `default`. Paths are compared
//! without regard to case, and regular expressions with it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use regex::Regex;

#[derive(Debug, PartialEq)]
pub enum Form {
    Word(String),
    /// What was between quotes.
    Text(String),
    List(Vec<Form>),
}

impl Form {
    /// Empty for a list.
    pub fn word(&self) -> &str {
        match self {
            Self::Word(word) | Self::Text(word) => word,
            Self::List(_) => "",
        }
    }
}

pub struct Profile {
    /// The parts of each outermost list.
    pub rules: Vec<Vec<Form>>,
}

impl Profile {
    pub fn parse(text: &str) -> Self {
        let parts = |form| match form {
            Form::List(parts) => parts,
            other => panic!("{other:?} is outside any rule"),
        };
        let forms = read_forms(&mut text.chars().peekable(), 0);
        Self {
            rules: forms.into_iter().map(parts).collect(),
        }
    }

    /// Whether `operation` may be done to a file of `kind` at `path`.
    pub fn allows(&self, operation: &str, path: &str, kind: &str) -> bool {
        let family = operation.rsplit_once('-').unwrap().0.to_owned() + "*";
        let verdict = |name: &str| {
            let rule = self
                .rules
                .iter()
                .rfind(|rule| applies(rule, name, path, kind));
            rule.map(|rule| rule[0].word() == "allow")
        };
        let names = [operation, &family, "default"];
        names.into_iter().find_map(verdict).unwrap()
    }
}

/// Reads forms up to a closing bracket, or the end.
fn read_forms(text: &mut Peekable<Chars>, depth: u32) -> Vec<Form> {
    let mut forms = Vec::new();
    while let Some(letter) = text.next() {
        match letter {
            ' ' | '\n' => {}
            '(' => forms.push(Form::List(read_forms(text, depth + 1))),
            ')' => {
                assert!(depth > 0, "a bracket too many");
                return forms;
            }
            '"' => forms.push(Form::Text(read_text(text))),
            _ => {
                let mut word = String::from(letter);
                while let Some(letter) = text.next_if(|letter| !" \n()".contains(*letter)) {
                    word.push(letter);
                }
                forms.push(Form::Word(word));
            }
        }
    }
    assert_eq!(depth, 0, "a bracket is left open");
    forms
}

/// Reads up to a closing quote.
fn read_text(text: &mut Peekable<Chars>) -> String {
    let mut read = String::new();
    loop {
        match text.next().expect("a quote is left open") {
            '"' => return read,
            '\\' => {
                let escaped = text.next_if(|letter| "\\\"".contains(*letter));
                read.push(escaped.expect("a backslash would change the letter after it"));
            }
            letter => read.push(letter),
        }
    }
}

/// A rule with several filters needs one of them to match, and a rule with none always applies.
fn applies(rule: &[Form], operation: &str, path: &str, kind: &str) -> bool {
    let is_filter = |part: &&Form| matches!(part, Form::List(_));
    let mut filters = rule.iter().filter(is_filter).peekable();
    rule.iter().any(|part| part.word() == operation)
        && (filters.peek().is_none() || filters.any(|filter| matches(filter, path, kind)))
}

fn matches(filter: &Form, path: &str, kind: &str) -> bool {
    let Form::List(parts) = filter else {
        panic!("{filter:?} is no filter");
    };
    let folded = path.to_lowercase();
    let operand = parts[1].word().to_lowercase();
    match parts[0].word() {
        "require-all" => parts[1..].iter().all(|part| matches(part, path, kind)),
        "require-not" => !matches(&parts[1], path, kind),
        "literal" => folded == operand,
        "prefix" => folded.starts_with(&operand),
        "subpath" => Path::new(&folded).starts_with(operand),
        "regex" => is_match(parts[1].word(), path),
        "vnode-type" => parts[1].word() == kind,
        other => panic!("the model has no {other}"),
    }
}

/// Compiling the same expressions for each of a property test's cases would take minutes.
fn is_match(pattern: &str, path: &str) -> bool {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        let entry = compiled.entry(pattern.into());
        entry
            .or_insert_with(|| Regex::new(pattern).unwrap())
            .is_match(path)
    })
}
