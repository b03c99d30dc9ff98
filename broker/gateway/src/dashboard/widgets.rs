//! The small parts that pages share.

use maud::{Markup, Render, html};

use crate::store::now;

pub fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h2 { (title) } (content) } }
}

/// A part that the page's script keeps up to date. It must hold nothing that people type in.
pub fn live(id: &str, content: Markup) -> Markup {
    html! { div id=(id) data-live { (content) } }
}

/// In place of an empty list: what to do next.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h3 { (title) } (advice) } }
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
