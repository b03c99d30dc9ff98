//! The host's name, time zone and locale.

use anyhow::Result;
use serde_json::Value;

pub fn uname() -> Result<Value> {
    let names = nix::sys::utsname::uname()?;
    let fields = [
        ("Sysname", names.sysname()),
        ("Nodename", names.nodename()),
        ("Release", names.release()),
        ("Version", names.version()),
        ("Machine", names.machine()),
    ];
    Ok(fields
        .map(|(key, value)| format!("{key}: {}\n", value.display()))
        .concat()
        .into())
}

pub fn hostname() -> Result<Value> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into())
}

pub fn timezone() -> Result<Value> {
    let now = jiff::ZonedDateTime::now();
    let details = now.strftime("Abbreviation: %Z\nOffset: %:z\nTime: %Y-%m-%dT%H:%M:%S%:z");
    Ok(format!(
        "Zone: {}\n{details}\n",
        now.time_zone().iana_name().unwrap_or("unnamed")
    )
    .into())
}

pub fn locale() -> Result<Value> {
    let from_file = |path: &str| {
        let text = std::fs::read_to_string(path).ok()?;
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with("LANG") || line.starts_with("LC_"));
        let lines: String = lines.flat_map(|line| [line, "\n"]).collect();
        (!lines.is_empty()).then(|| format!("Source: {path}\n{lines}"))
    };
    // These are named one by one, since a prefix would also match LANGCHAIN_API_KEY and the like.
    let names = [
        "LANG",
        "LANGUAGE",
        "LC_ALL",
        "LC_COLLATE",
        "LC_CTYPE",
        "LC_MESSAGES",
        "LC_MONETARY",
        "LC_NUMERIC",
        "LC_TIME",
    ];
    let value = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let variables = names
        .iter()
        .filter_map(|name| Some(format!("{name}={}\n", value(name)?)));
    let found = ["/etc/default/locale", "/etc/locale.conf"]
        .into_iter()
        .find_map(from_file);
    Ok(found
        .unwrap_or_else(|| format!("Source: environment\n{}", String::from_iter(variables)))
        .into())
}
