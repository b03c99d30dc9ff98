//! What the owner would not expect of a rule's grants, to be said when they are made.

use broker_policy::{Machine, Rule};
use broker_sandbox::{Area, Grant};

pub fn caveats(rule: &Rule, grant: &Grant, machine: &Machine) -> Vec<String> {
    let named = [(&rule.read, &grant.read), (&rule.write, &grant.write)]
        .into_iter()
        .flat_map(|(paths, areas)| {
            // What a rule names comes after the system's folders and the runtime.
            let roots = paths.iter().filter_map(|path| machine.resolve(path));
            roots.filter_map(|root| areas.iter().rfind(|area| area.root == root))
        });
    named
        .filter(|area| area.is_split_at(&area.root))
        .map(caveat)
        .collect()
}

fn caveat(area: &Area) -> String {
    let hidden = (!area.homes.is_empty()).then(|| "dot-entries, Library and bin".to_owned());
    let holes: Vec<_> = hidden
        .into_iter()
        .chain(
            area.except
                .iter()
                .take(3)
                .map(|hole| hole.display().to_string()),
        )
        .collect();
    let more = if area.except.len() > 3 {
        " and more"
    } else {
        ""
    };
    format!(
        "The grant of {} leaves out {}{more}.{}",
        area.root.display(),
        holes.join(", "),
        broker_sandbox::SPLIT_FOLDER
    )
}
