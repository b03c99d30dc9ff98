//! The hosts that URLs name, whatever their scheme.
//!
//! People write passwords into URLs without escaping them, and a strict parser would then take part
//! of one for the host. What is found here gets printed and stored, so in doubt nothing is found.

use broker_sandbox::{Host, HostPattern};

/// The port that a protocol usually has.
#[rustfmt::skip]
const USUAL_PORTS: &[(&str, u16)] = &[
    ("http", 80), ("https", 443), ("ws", 80), ("wss", 443), ("ssh", 22), ("sftp", 22), ("git", 9418),
    ("ftp", 21), ("smtp", 25), ("smtps", 465), ("imap", 143), ("imaps", 993), ("ldap", 389),
    ("ldaps", 636), ("postgres", 5432), ("postgresql", 5432), ("pg", 5432), ("mysql", 3306),
    ("mariadb", 3306), ("mssql", 1433), ("sqlserver", 1433), ("oracle", 1521), ("mongo", 27017),
    ("mongodb", 27017), ("redis", 6379), ("rediss", 6379), ("valkey", 6379), ("memcached", 11211),
    ("bolt", 7687), ("neo4j", 7687), ("amqp", 5672), ("amqps", 5671), ("mqtt", 1883),
    ("mqtts", 8883), ("nats", 4222), ("kafka", 9092), ("socks5", 1080), ("socks5h", 1080),
];
/// What follows `://` in these is a file or a bucket. After `srv` it is a name to look hosts up by.
const WITHOUT_HOST: [&str; 8] = [
    "file", "unix", "sqlite", "sqlite3", "duckdb", "s3", "gs", "srv",
];
/// A path in these often holds an `@`, as in `/repository.git@main`.
const WITH_FREE_PATH: [&str; 6] = ["http", "https", "ws", "wss", "ssh", "git"];

/// The usual port of `protocol`, which must be in lower case.
pub fn usual_port(protocol: &str) -> Option<u16> {
    let known = USUAL_PORTS.iter().find(|(name, _)| *name == protocol);
    known.map(|(_, port)| *port)
}

/// `text` as one host, with a port or without. It is never `public`, a wildcard or a range.
pub fn single_host(text: &str) -> Option<Host> {
    let host: Host = text.parse().ok()?;
    let is_single = matches!(host.pattern, HostPattern::Name(_) | HostPattern::Range(_));
    (is_single && !text.contains('/')).then_some(host)
}

/// Whether `host` is an address or `localhost`, which nothing else is likely to look like.
pub fn is_unmistakable(host: &Host) -> bool {
    matches!(host.pattern, HostPattern::Range(_)) || host.lists("localhost")
}

/// Whether `host` is a name with a dot in it.
pub fn is_dotted_name(host: &Host) -> bool {
    matches!(&host.pattern, HostPattern::Name(name) if name.contains('.'))
}

/// The host of each URL in `text`, with the port that is written or else its scheme's usual one.
pub fn hosts(text: &str) -> Vec<Host> {
    let is_in_scheme = |letter: char| letter.is_ascii_alphanumeric() || letter == '+';
    let mut found = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("://") {
        let scheme = &before[before.trim_end_matches(is_in_scheme).len()..];
        let (url, following) = after.split_at(url_length(after));
        found.extend(hosts_of_url(&scheme.to_ascii_lowercase(), url, following));
        rest = following;
    }
    found
}

/// A URL ends at a space or a quote, or at the comma before the next URL of a list.
fn url_length(text: &str) -> usize {
    let is_end = |letter: char| letter.is_whitespace() || "\"'".contains(letter);
    let word = text.split(is_end).next().unwrap_or_default();
    let next_url = word.split_once("://");
    let comma = next_url.and_then(|(first, _)| first.rfind(','));
    comma.unwrap_or(word.len())
}

/// `url` is without its `scheme://`, and `following` is the text after it.
fn hosts_of_url(scheme: &str, url: &str, following: &str) -> Vec<Host> {
    // As in `postgresql+asyncpg` and `git+https`.
    let protocols: Vec<_> = scheme.split('+').collect();
    if protocols.iter().any(|name| WITHOUT_HOST.contains(name)) {
        return Vec::new();
    }
    let usual_port = protocols.iter().rev().find_map(|name| usual_port(name));

    let login_limit = if protocols.iter().any(|name| WITH_FREE_PATH.contains(name)) {
        url.find(['/', '?', '#']).unwrap_or(url.len())
    } else {
        start_of_parameters(url)
    };
    let start = url[..login_limit].rfind('@').map_or(0, |at| at + 1);
    let authority = url[start..].split(['/', '?', '#', ';', '\\']).next();
    let authority = authority.unwrap_or_default();

    // With another `@` to come, what we took for the host may be the middle of a login.
    let later = &url[start + authority.len()..];
    let is_in_doubt = later.replace("/@", "").contains('@')
        || (following.contains('@') && !following.contains("://"));
    let mut found = Vec::new();
    for host in authority.split(',').filter_map(single_host) {
        let could_be_login = start == 0 && host.port.is_some();
        if is_in_doubt && !is_unmistakable(&host) && (could_be_login || !is_dotted_name(&host)) {
            continue;
        }
        let port = host.port.or(usual_port);
        // An application's own scheme, as in `notes://today`, names no host.
        if port.is_some() || is_unmistakable(&host) || is_dotted_name(&host) {
            found.push(Host { port, ..host });
        }
    }
    found
}

/// Where the first `?name=` or `;name=` is, or else the end.
fn start_of_parameters(url: &str) -> usize {
    let is_parameter = |at: &usize| {
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        url[at + 1..]
            .trim_start_matches(is_in_name)
            .starts_with('=')
    };
    let mut separators = url.match_indices(['?', ';']).map(|(at, _)| at);
    separators.find(is_parameter).unwrap_or(url.len())
}

/// `text` with each of its URLs lacking the name and password, or the token, before its host.
pub fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut result = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let end = part.find(|letter: char| letter == '/' || letter.is_whitespace());
        let at_sign = part[..end.unwrap_or(part.len())].rfind('@');
        result += "://";
        result += &part[at_sign.map_or(0, |index| index + 1)..];
    }
    result
}

#[cfg(test)]
mod tests {
    fn found(text: &str) -> String {
        let hosts: Vec<_> = super::hosts(text).into_iter().map(String::from).collect();
        hosts.join(" ")
    }

    #[test]
    fn a_url_of_any_scheme_gives_its_hosts_and_ports() {
        for (text, expected) in [
            ("postgresql+asyncpg://me:pw@DB/app", "db:5432"),
            ("jdbc:sqlserver://db.corp;user=me@corp", "db.corp:1433"),
            ("mongodb://a:1,b/app", "a:1 b:27017"),
            ("nats://a:1,nats://me:pw@[::1]", "a:1 [::1]:4222"),
            (r#"{"url":"http://localhost:81/@scope/x"}"#, "localhost:81"),
            ("git+https://git.corp/x.git@main", "git.corp:443"),
            ("https://a.corp/?next=http://localhost", "a.corp:443"),
            ("odd://10.0.0.1", "10.0.0.1"),
            ("s3://my.bucket notes://today sqlite:///x", ""),
            ("http://public http://*.corp http://{HOST}", ""),
        ] {
            assert_eq!(found(text), expected, "{text}");
        }
    }

    #[test]
    fn no_part_of_an_unescaped_password_is_taken_for_a_host() {
        for password in [
            "12/ab", "a@b/c", "12?x=y", "a@b#c", "12 ab", "12'ab", "a,b@c",
        ] {
            for scheme in ["postgres", "https"] {
                let hosts = found(&format!("{scheme}://j.doe:{password}@db.corp:7/app"));
                assert!(["", "db.corp:7"].contains(&&*hosts), "{password}: {hosts}");
            }
        }
        assert_eq!(found("mysql://localhost/?password=p@ss"), "localhost:3306");
    }
}
