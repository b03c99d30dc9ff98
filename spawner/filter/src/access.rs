//! Which tools and methods a rule's `allow` and `deny` leave open.

use broker_policy::Tools;
use wildmatch::WildMatch;

/// Open whatever `allow` says, since a client needs them and they reach nothing by themselves.
const ALWAYS_OPEN: [&str; 6] = [
    "initialize",
    "ping",
    "server/discover",
    "logging/setLevel",
    "subscriptions/listen",
    "tools/list",
];

/// `deny` ignores case, because some servers do when they look a tool up.
pub fn permits_tool(tools: &Tools, tool: &str) -> bool {
    let allows = |glob: &String| WildMatch::new(glob).matches(tool);
    let denies = |glob: &String| WildMatch::new_case_insensitive(glob).matches(tool);
    tools
        .allow
        .as_ref()
        .is_none_or(|allow| allow.iter().any(allows))
        && !tools.deny.iter().any(denies)
}

/// For any method but `tools/call`, which is judged by its tool.
pub fn permits_method(tools: &Tools, method: &str) -> bool {
    if ALWAYS_OPEN.contains(&method) {
        return true;
    }
    // Some servers route `Tools/Call` or `tools.call` like the real thing.
    let letters: String = method.chars().filter(char::is_ascii_alphabetic).collect();
    if letters.to_ascii_lowercase().starts_with("tool") {
        return false;
    }
    match method.split_once('/') {
        Some(("notifications" | "tasks", _)) => true,
        // A completion is for an argument of a prompt or of a resource.
        Some(("completion", _)) => {
            globs_permit(tools, "prompts/get") || globs_permit(tools, "resources/read")
        }
        _ => globs_permit(tools, method),
    }
}

/// A glob applies to a method only if it spells out the part before the `/`, as `prompts/*` does.
/// A bare `*` is thus about tools alone.
fn globs_permit(tools: &Tools, method: &str) -> bool {
    let names_it = |glob: &String| {
        glob.split('/').next() == method.split('/').next() && WildMatch::new(glob).matches(method)
    };
    tools
        .allow
        .as_ref()
        .is_none_or(|allow| allow.iter().any(names_it))
        && !tools.deny.iter().any(names_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allow_closes_other_families_unless_it_spells_them_out() {
        let tools = Tools {
            allow: Some(vec!["*".into(), "prompts/*".into()]),
            deny: vec!["write_*".into()],
            pin: false,
        };
        assert!(permits_tool(&tools, "read_file") && !permits_tool(&tools, "Write_File"));
        assert!(permits_method(&tools, "prompts/get") && !permits_method(&tools, "resources/read"));
    }
}
