//! The hosts that a server's arguments and variables name, and that `"public"` may not cover.
//!
//! No name is resolved: it may lead elsewhere once a VPN is up. Values are searched even if they are
//! secrets, so each form is recognised only where no password could be taken for it.

use broker_policy::urls::{self, is_dotted_name, is_unmistakable, single_host};
use broker_policy::{Rule, Sandbox};
use broker_sandbox::{AddressClass, Host, HostPattern};
use broker_text::secrets::is_secret_name;

use super::secrecy::looks_secret;

/// The value of a setting whose name ends in one of these is a host, even if it is a single word.
const HOST_ENDINGS: [&str; 4] = ["hostname", "hostaddr", "hosts", "host"];
/// After these it is one if it has a dot or a port.
#[rustfmt::skip]
const ADDRESS_ENDINGS: &[&str] = &[
    "servers", "server", "address", "addr", "endpoints", "endpoint", "brokers", "broker", "nodes",
    "url", "uri", "ip", "datasource",
];
/// A setting with one of these in its name says where the server is reached, or whom it lets in.
const INBOUND_WORDS: [&str; 7] = [
    "listen", "bind", "allowed", "origin", "cors", "redirect", "callback",
];
/// A name with one of these labels is not on the internet, however else it looks.
#[rustfmt::skip]
const PRIVATE_LABELS: &[&str] = &[
    "internal", "intranet", "intra", "corp", "private", "local", "localhost", "localdomain", "lan",
    "home", "test", "svc", "consul", "vpn", "ts",
];

/// An option, a variable or a part of a connection string. An argument by itself has no name.
struct Setting<'a> {
    /// In lower case, with only its letters and digits.
    name: String,
    is_secret: bool,
    value: &'a str,
}

impl<'a> Setting<'a> {
    fn new(name: &str, value: &'a str) -> Self {
        let letters = name.chars().filter(char::is_ascii_alphanumeric);
        let plain_name = match name {
            "-h" => "host".to_owned(),
            "-p" | "-P" => "port".to_owned(),
            _ => letters.collect::<String>().to_ascii_lowercase(),
        };
        Self {
            is_secret: name == "-p" || (is_secret_name(name) && !plain_name.ends_with("dsn")),
            name: plain_name,
            value: value.trim(),
        }
    }
}

/// In the order in which they are named, and each once.
pub fn named_hosts<'a>(
    args: &'a [String],
    variables: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Vec<Host> {
    let mut settings = options(args);
    for (name, value) in variables {
        // The sandbox has its own way to a proxy. A grant of one would be a way round `hosts`.
        if !name.to_ascii_lowercase().ends_with("_proxy") {
            settings.push(Setting::new(name, value));
        }
    }
    settings.retain(|setting| !INBOUND_WORDS.iter().any(|word| setting.name.contains(word)));

    let mut found = Vec::new();
    for setting in &settings {
        found.extend(urls::hosts(setting.value));
        found.extend(plain_hosts(setting, &settings));
        let parts = connection_string(setting.value);
        for part in &parts {
            found.extend(plain_hosts(part, &parts));
        }
    }
    let mut hosts = Vec::new();
    for host in found {
        if !is_public(&host) && !looks_secret(&host.to_string()) && !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts
}

/// Whether the rule is held to a list of hosts, and no entry of that stands for `host`.
pub fn lacks_host(rule: &Rule, host: &Host) -> bool {
    let covers = |listed: &Host| {
        let has_pattern = match (&listed.pattern, &host.pattern) {
            (HostPattern::Range(range), HostPattern::Range(address)) => range.contains(address),
            (_, HostPattern::Name(name)) => listed.lists(name),
            _ => false,
        };
        has_pattern && (listed.port.is_none() || listed.port == host.port)
    };
    rule.network.is_none()
        && rule.sandbox == Sandbox::Full
        && !rule.reachable_hosts().iter().any(covers)
}

/// Lets a remote server's rule reach the `hosts` that its login needs. Returns those that it lacked.
pub fn grant_login_hosts(rule: &mut Rule, hosts: &[Host]) -> anyhow::Result<Vec<Host>> {
    let mut lacking = hosts.to_vec();
    lacking.retain(|host| lacks_host(rule, host));
    for host in &lacking {
        anyhow::ensure!(
            !is_link_local(host),
            "the login needs {host}, which is link-local and so is not granted unasked"
        );
        super::grant_options::add_host(rule, host);
    }
    Ok(lacking)
}

/// Whether `host` is an address at which a cloud may serve this machine's credentials.
pub fn is_link_local(host: &Host) -> bool {
    class(host) == Some(AddressClass::LinkLocal)
}

pub(super) fn class(host: &Host) -> Option<AddressClass> {
    match &host.pattern {
        HostPattern::Range(range) => Some(AddressClass::of(range.addr())),
        _ => None,
    }
}

/// A public address, or a name that is evidently a public web API. Any other name, such as
/// `jira.example.com`, may well have a private address.
fn is_public(host: &Host) -> bool {
    let HostPattern::Name(name) = &host.pattern else {
        return class(host) == Some(AddressClass::Public);
    };
    let labels: Vec<_> = name.split('.').collect();
    host.port == Some(443)
        && matches!(labels[..], [_, _] | ["api" | "www", _, _])
        && !labels.iter().any(|label| PRIVATE_LABELS.contains(label))
}

/// Reads `--name value`, `--name=value` and `NAME=value`.
fn options(args: &[String]) -> Vec<Setting<'_>> {
    let mut settings = Vec::new();
    let mut option = "";
    for arg in args {
        let is_option = arg.starts_with('-');
        match arg.split_once('=') {
            Some((name, value)) if is_option => settings.push(Setting::new(name, value)),
            _ if is_option => {}
            Some((name, value)) if is_lone_assignment(name, value) => {
                settings.push(Setting::new(name, value));
            }
            _ => settings.push(Setting::new(option, arg)),
        }
        option = if is_option && !arg.contains('=') {
            arg
        } else {
            ""
        };
    }
    settings
}

fn is_lone_assignment(name: &str, value: &str) -> bool {
    broker_text::name::is_variable_name(name) && !value.contains([' ', ';'])
}

/// The parts of `host=a port=1`, `Server=a,1;Password=b` or `?host=a&port=1`.
fn connection_string(text: &str) -> Vec<Setting<'_>> {
    // Where semicolons divide the parts, a name or a password may have spaces in it.
    let separators: &[char] = if text.contains(';') {
        &[';']
    } else {
        &[' ', '?', '&']
    };
    let mut open_quote = None;
    let is_separator = |letter: char| {
        if open_quote == Some(letter) {
            open_quote = None;
        } else if open_quote.is_none() && "'\"".contains(letter) {
            open_quote = Some(letter);
        }
        open_quote.is_none() && separators.contains(&letter)
    };
    text.split(is_separator)
        .filter_map(|part| part.split_once('='))
        .map(|(name, value)| Setting::new(name, value.trim_matches(['\'', '"'])))
        .collect()
}

/// The hosts in a value that is no URL. Their port may be in another of `settings`.
fn plain_hosts(setting: &Setting, settings: &[Setting]) -> Vec<Host> {
    if setting.is_secret || setting.value.contains("://") {
        return Vec::new();
    }
    let without = |endings: &[&str]| {
        let mut endings = endings.iter();
        endings.find_map(|ending| setting.name.strip_suffix(ending))
    };
    let host_stem = without(&HOST_ENDINGS);
    let stem = host_stem.or(without(ADDRESS_ENDINGS));

    let items: Vec<_> = address_part(setting.value).split(',').collect();
    // SQL Server writes `host,port`.
    let listed_port = items.last().and_then(|last| last.parse().ok());
    let other_port = listed_port.or_else(|| port_for(stem?, settings));
    let mut found = Vec::new();
    for host in items.iter().filter_map(|item| single_host(item.trim())) {
        let port = host.port.or(other_port).filter(|port| *port != 0);
        let has_host_shape = is_unmistakable(&host) || is_dotted_name(&host);
        let is_host = match stem {
            _ if is_no_destination(&host) => false,
            Some(_) => host_stem.is_some() || has_host_shape || host.port.is_some(),
            None => has_host_shape && host.port.is_some(),
        };
        if is_host {
            found.push(Host { port, ..host });
        }
    }
    found
}

/// `host:port` out of `me:pw@tcp(host:port)/db`, `me/pw@//host:port/db` or `tcp:host:port`.
fn address_part(value: &str) -> &str {
    let after_login = match value.rsplit_once('@') {
        // Without a port, this is a mail address or a package's version.
        Some((_, rest)) if rest.contains(':') && !value.contains([';', ' ']) => {
            rest.trim_start_matches('/')
        }
        Some(_) => return "",
        None => value,
    };
    let address = after_login
        .trim_start_matches("tcp(")
        .trim_start_matches("tcp:");
    address.split([')', '/', '\\']).next().unwrap_or_default()
}

/// The port that goes with a host's setting: `PGPORT` for `PGHOST`, or else PostgreSQL's usual one.
fn port_for(stem: &str, settings: &[Setting]) -> Option<u16> {
    let name = format!("{stem}port");
    let mut named = settings.iter().filter(|setting| setting.name == name);
    let written = named.find_map(|setting| setting.value.parse().ok());
    written.or(urls::usual_port(stem))
}

/// The address that stands for every interface of a listener, or a switch's value.
fn is_no_destination(host: &Host) -> bool {
    match &host.pattern {
        HostPattern::Range(range) => range.addr().is_unspecified(),
        _ => ["true", "false", "none"]
            .iter()
            .any(|word| host.lists(word)),
    }
}

#[cfg(test)]
mod tests {
    /// Words in capitals with a `=` are variables, and `~` stands for a space within a word.
    fn found(line: &str) -> String {
        let mut args = Vec::new();
        let mut variables = broker_disk::Variables::new();
        for word in line.split(' ').map(|word| word.replace('~', " ")) {
            match word.split_once('=') {
                Some((name, value)) if name == name.to_uppercase() => {
                    variables.insert(name.into(), value.into());
                }
                _ => args.push(word),
            }
        }
        let hosts = super::named_hosts(&args, &variables);
        Vec::from_iter(hosts.into_iter().map(String::from)).join(" ")
    }

    #[test]
    fn each_way_to_name_a_host_is_read() {
        for (line, expected) in [
            ("--host db --port 7", "db:7"),
            ("-h 10.0.0.1 -p 7", "10.0.0.1:7"),
            ("--db-host=db --db-port=7 --port 8", "db:7"),
            ("PGHOST=db PGPORT=7 REDIS_HOST=cache", "db:7 cache:6379"),
            ("NAS_HOST=nas.local", "nas.local"),
            ("host=db~port=7~password='a~host=b'", "db:7"),
            (
                "DSN=Data~Source=tcp:db.corp,7;Password=a~host=b",
                "db.corp:7",
            ),
            ("postgres:///app?host=db&port=7", "db:7"),
            ("DB_DSN=me:p@ss@tcp(db.corp:7)/app", "db.corp:7"),
            ("KAFKA_BROKERS=a:1,b:2", "a:1 b:2"),
            ("localhost:7 [::1]:8 localhost:7", "localhost:7 [::1]:8"),
            ("API_TOKEN=redis://:pw@localhost", "localhost:6379"),
            (
                "https://jira.example.com https://nas.lan",
                "jira.example.com:443 nas.lan:443",
            ),
        ] {
            assert_eq!(found(line), expected, "{line}");
        }
    }

    #[test]
    fn what_is_public_secret_or_no_destination_is_left_out() {
        for line in [
            "https://api.github.com https://example.com/x 8.8.8.8:53",
            "PASSWORD=a.b:12 --token a.b:12 -p a.b:12",
            "https://a1b2c3d4e5f6a7b8c9d0e1f2.example.com",
            "--host 0.0.0.0 --port 7 --listen localhost:8",
            "HTTPS_PROXY=http://localhost:3128 NO_PROXY=localhost:7",
            "node:20 pkg@1.2.3 me@example.com main.py --server fast PGHOST=/run/postgresql",
        ] {
            assert_eq!(found(line), "", "{line}");
        }
    }
}
