//! The last day's calls, as figures and as charts.

use maud::{Markup, html};

use super::widgets::{duration, grouped};
use crate::store::Hour;

pub fn tile(name: &str, figure: &str) -> Markup {
    html! { div.card.tile { span.muted { (name) } strong { (figure) } } }
}

fn mean(micros: i64, calls: i64) -> i64 {
    micros / calls.max(1)
}

pub fn totals(hours: &[Hour]) -> Markup {
    let sum = |of: fn(&Hour) -> i64| hours.iter().map(of).sum::<i64>();
    let calls = sum(|hour| hour.calls);
    let latency = if calls > 0 {
        duration(mean(sum(|hour| hour.micros), calls))
    } else {
        "–".into()
    };
    html! {
        (tile("Calls, 24 h", &grouped(calls)))
        (tile("Errors, 24 h", &grouped(sum(|hour| hour.failures))))
        (tile("Mean latency", &latency))
    }
}

/// One bar for each hour, as high as `value`, with the share `marked` of it in the colour of
/// errors.
fn bars(
    title: Markup,
    hours: &[Hour],
    value: fn(&Hour) -> i64,
    marked: fn(&Hour) -> i64,
    show: fn(i64) -> String,
) -> Markup {
    let peak = hours.iter().map(value).max().unwrap_or(0);
    // Anything but zero stays visible.
    let height = |value: i64| {
        if value > 0 {
            (100.0 * value as f64 / peak as f64).max(1.5)
        } else {
            0.0
        }
    };
    html! {
        figure.card.chart {
            figcaption { span { (title) } span.muted { @if peak > 0 { "peak " (show(peak)) } } }
            svg viewBox={ "0 0 " (hours.len() * 10) " 100" } preserveAspectRatio="none" role="img"
                aria-label={ "A bar for each of the last 24 hours. The highest is " (show(peak)) } {
                @for (index, hour) in hours.iter().enumerate() {
                    g {
                        title {
                            (format!("{:02}:00 UTC: ", hour.start / 3600 % 24))
                            (grouped(hour.calls)) " calls, " (grouped(hour.failures)) " errors, "
                            (duration(mean(hour.micros, hour.calls)))
                        }
                        @let bar = height(value(hour));
                        @let marked = height(marked(hour));
                        @for (class, height) in [("slot", 100.0), ("bar", bar), ("marked", marked)] {
                            rect class=(class) x=(index * 10 + 1) width="8"
                                y=(format!("{:.1}", 100.0 - height)) height=(format!("{height:.1}")) {}
                        }
                    }
                }
            }
            div.axis.muted { span { "24 h ago" } span { "12 h ago" } span { "now" } }
        }
    }
}

pub fn charts(hours: &[Hour]) -> Markup {
    let calls = html! { "Calls and " span.errors { "errors" } " by the hour" };
    html! {
        div.charts {
            (bars(calls, hours, |hour| hour.calls, |hour| hour.failures, grouped))
            (bars(html! { "Mean latency" }, hours, |hour| mean(hour.micros, hour.calls), |_| 0, duration))
        }
    }
}
