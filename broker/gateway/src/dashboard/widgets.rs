//! The small parts that pages share.

use std::time::{Duration, SystemTime};

use maud::{Markup, Render, html};

use crate::store::now;

/// `data-key` tells the page's script which element of a fresh copy is the same one.
pub fn card(title: &str, content: Markup) -> Markup {
    html! { section.card data-key=(title) { h2 { (title) } (content) } }
}

pub fn form_card(form: Markup) -> Markup {
    html! { section.card { div.padded.narrow { (form) } } }
}

/// Text from a device or a server. It may scroll, so the keyboard must be able to reach it.
pub fn output(text: &str) -> Markup {
    html! { pre tabindex="0" { (text) } }
}

/// A message that was written for a terminal too: with a capital, a full stop, and code in place of
/// what it has in backticks.
pub fn sentence(message: &str) -> Markup {
    let mut text = message.to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if !text.ends_with(['.', '?', '!']) {
        text.push('.');
    }
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

/// In place of an empty list: what to do next.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { p.title { (title) } (advice) } }
}

pub enum Tone {
    Good,
    Warn,
    Bad,
    Idle,
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    let class = match tone {
        Tone::Good => "good",
        Tone::Warn => "warn",
        Tone::Bad => "bad",
        Tone::Idle => "idle",
    };
    html! { span.badge.(class) { (text) } }
}

pub fn copyable(text: impl Render) -> Markup {
    html! { div.copy { code { (text) } button type="button" data-copy { "Copy" } } }
}

/// An endpoint's URL. A narrow screen breaks it before its path.
pub fn endpoint(origin: &str, path: &str) -> Markup {
    copyable(html! { (origin) wbr; (path) })
}

pub fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// A button that asks `question` first.
pub fn danger(label: &str, question: &str) -> Markup {
    html! { button.danger data-confirm=(question) { (label) } }
}

pub fn count(number: usize, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number as i64),
        if number == 1 { "" } else { "s" }
    )
}

pub fn grouped(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Such as "3 hours ago" or "in 29 days".
pub fn relative(seconds: i64) -> String {
    let apart = seconds.abs_diff(now()) as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    match units.into_iter().find(|&(size, _)| apart >= size) {
        None if seconds > now() => "in a moment".into(),
        None => "just now".into(),
        Some((size, unit)) if seconds > now() => {
            format!("in {}", count((apart + size / 2) / size, unit))
        }
        Some((size, unit)) => format!("{} ago", count(apart / size, unit)),
    }
}

/// Every time on the dashboard is in UTC, as those in exports and logs are.
pub fn utc(time: SystemTime) -> Markup {
    let time = humantime::format_rfc3339_seconds(time).to_string();
    html! { time datetime=(time) { (time.replace('T', " ").replace('Z', " UTC")) } }
}

/// Unix seconds, both as [`relative`] and as [`utc`] give them.
pub fn moment(seconds: i64) -> Markup {
    let since_epoch = Duration::from_secs(seconds.unsigned_abs());
    html! { (relative(seconds)) ", at " (utc(SystemTime::UNIX_EPOCH + since_epoch)) }
}

pub fn duration(micros: i64) -> String {
    match micros {
        ..10_000 => format!("{:.1} ms", micros as f64 / 1e3),
        10_000..1_000_000 => format!("{} ms", micros / 1000),
        _ => format!("{:.1} s", micros as f64 / 1e6),
    }
}

/// The texts that aren't empty, with dots between.
pub fn dotted(texts: &[&str]) -> String {
    Vec::from_iter(texts.iter().copied().filter(|text| !text.is_empty())).join(" · ")
}
