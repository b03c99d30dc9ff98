//! What the rules that exist would lose to a new or changed one.

use std::path::PathBuf;

use broker_policy::{Machine, Planner, Policy, Rule};
use broker_sandbox::Grant;
use broker_text::shell_word;

/// A sentence for each other rule of `policy` that could no longer start, or write all that it can
/// now, if `name` had this `rule`.
pub fn losses(name: &str, rule: &Rule, policy: &Policy, machine: &Machine) -> Vec<String> {
    let mut changed = policy.clone();
    changed.servers.insert(name.into(), rule.clone());
    let now = Planner::new(machine, policy);
    let then = Planner::new(machine, &changed);
    let mut losses = Vec::new();
    for (other, its_rule) in policy.servers.iter().filter(|(other, _)| *other != name) {
        let Ok(before) = now.check(other, its_rule) else {
            continue;
        };
        match (before, then.check(other, its_rule)) {
            (_, Err(error)) => losses.push(format!("{other} would no longer start: {error}.")),
            (Some(before), Ok(Some(after))) => {
                losses.extend(describe(other, name, &before, &after))
            }
            _ => {}
        }
    }
    losses
}

fn describe(other: &str, name: &str, before: &Grant, after: &Grant) -> Option<String> {
    let is_writable = |grant: &Grant, path: &PathBuf| grant.write.iter().any(|it| it.covers(path));
    let mut lost = Vec::new();
    for area in &after.write {
        let holes = area.except.iter();
        lost.extend(holes.filter(|hole| is_writable(before, hole) && !is_writable(after, hole)));
    }
    lost.sort();
    lost.dedup_by(|inner, outer| inner.starts_with(outer));
    let describe_hole = |hole: &&PathBuf| {
        let path = shell_word(&hole.to_string_lossy()).into_owned();
        match after.write.iter().any(|area| area.projects.contains(hole)) {
            true => format!("{path} (except for documents)"),
            false => path,
        }
    };
    let lost: Vec<_> = lost.iter().map(describe_hole).collect();
    (!lost.is_empty()).then(|| {
        format!(
            "{other} would no longer write {}, since {name} runs code from there.",
            lost.join(", ")
        )
    })
}
