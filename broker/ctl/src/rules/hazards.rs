//! Warnings about what a rule lets the backend do to its server.

use broker_policy::{Placeholder, Rule};

/// Whoever sets a variable that begins with one of these can have a runtime load other code, or
/// can see its traffic.
const DANGEROUS_PREFIXES: [&str; 30] = [
    "LD_",
    "DYLD_",
    "NODE_OPTIONS",
    "NODE_PATH",
    "NODE_TLS",
    "NODE_EXTRA",
    "NPM_CONFIG",
    "YARN_",
    "BUN_",
    "DENO_",
    "PYTHON",
    "PIP_",
    "UV_",
    "RUBY",
    "GEM_",
    "PERL",
    "JAVA_",
    "_JAVA_",
    "JDK_JAVA",
    "CLASSPATH",
    "DOTNET_",
    "BASH",
    "GIT_",
    "SSL_",
    "OPENSSL_",
    "GCONV_",
    "GLIBC_",
    "DOCKER_",
    "XDG_",
    "PHP",
];
/// The same goes for these whole names.
const DANGEROUS_NAMES: [&str; 8] = [
    "PATH", "HOME", "ENV", "SHELL", "ZDOTDIR", "PAGER", "EDITOR", "BROWSER",
];
/// Options that take a program's text.
const CODE_OPTIONS: [&str; 6] = ["-c", "-e", "--eval", "--call", "--require", "--import"];

pub fn hazards(rule: &Rule) -> Vec<String> {
    let mut warnings = Vec::new();
    for name in rule.remote_env.iter().filter(|name| is_dangerous(name)) {
        warnings.push(format!(
            "By setting {name}, now or later, the backend can run its own code in this server or divert it."
        ));
    }
    for (key, placeholder) in &rule.placeholders {
        if matches!(placeholder, Placeholder::Any(_)) {
            warnings.push(format!(
                "The backend can put any text in {{{key}}}, now or later. Narrow it in policy.toml."
            ));
        }
    }
    if let Some(option) = rule
        .args
        .iter()
        .find(|arg| CODE_OPTIONS.contains(&arg.as_str()))
    {
        warnings.push(format!(
            "What follows {option} may be code of the backend's own. Read it."
        ));
    }
    warnings
}

fn is_dangerous(variable: &str) -> bool {
    let name = variable.to_uppercase();
    DANGEROUS_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || DANGEROUS_NAMES.contains(&name.as_str())
        || name.ends_with("_PROXY")
}
