//! Which tools and methods a rule's `allow` and `deny` leave open.

use broker_policy::Tools;
use broker_text::host_tools::other_spelling;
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

/// `is_host_tools` says that the server is `broker stdio`, to which a name has two spellings. To any
/// other server they may be two tools, so there `allow` is taken literally. `deny` covers both on every
/// server, and also ignores case, because some servers do when they look a tool up.
pub fn permits_tool(tools: &Tools, tool: &str, is_host_tools: bool) -> bool {
    let other = other_spelling(tool);
    let is_allowed = |name: &str| {
        let allows = |glob: &String| WildMatch::new(glob).matches(name);
        tools
            .allow
            .as_ref()
            .is_none_or(|allow| allow.iter().any(allows))
    };
    let is_denied = |name: &str| {
        let denies = |glob: &String| WildMatch::new_case_insensitive(glob).matches(name);
        tools.deny.iter().any(denies)
    };
    if is_denied(tool) || other.as_deref().is_some_and(is_denied) {
        return false;
    }
    is_allowed(tool) || is_host_tools && other.as_deref().is_some_and(is_allowed)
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
        assert!(
            permits_tool(&tools, "read_file", false) && !permits_tool(&tools, "Write_File", false)
        );
        assert!(permits_method(&tools, "prompts/get") && !permits_method(&tools, "resources/read"));
    }
}
