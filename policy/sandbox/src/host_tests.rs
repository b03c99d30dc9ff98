use super::AliasSource::{Dns, HostsFile};
use super::*;

fn admits(host: &str, target: &str, alias: Option<(&str, AliasSource)>) -> bool {
    let target: SocketAddr = target.parse().unwrap();
    let aliases = Vec::from_iter(alias.map(|(name, source)| Alias {
        name: name.into(),
        source,
    }));
    let host: Host = host.parse().unwrap();
    host.admits(target, AddressClass::of(target.ip()), &aliases)
}

#[test]
fn every_spelling_reads_back_in_its_plain_form() {
    for (written, plain) in [
        ("public", "public"),
        ("public:443", "public:443"),
        ("API.Example.com.", "api.example.com"),
        ("*.example.com:443", "*.example.com:443"),
        ("localhost:5432", "localhost:5432"),
        ("10.1.2.3/8", "10.0.0.0/8"),
        ("10.0.0.0/8:22", "10.0.0.0/8:22"),
        ("::1", "::1"),
        ("[::1]", "::1"),
        ("[::1]:80", "[::1]:80"),
        ("[fd00::/8]:80", "[fd00::/8]:80"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ] {
        assert_eq!(written.parse::<Host>().unwrap().to_string(), plain);
    }
}

#[test]
fn what_is_no_host_is_refused() {
    let texts = "|*|*.|a.*.com|https://a.com|a.com/x|a.com:0|a.com:65536|a.com:|a b|me@a.com|a..com|\
                 127.1|2130706433|0x7f000001|10.0.0.0/33|bücher.de";
    for text in texts.split('|') {
        assert_eq!(text.parse::<Host>(), Err(InvalidHost(text.into())));
    }
}

#[test]
fn public_leaves_out_what_a_name_in_dns_may_point_at() {
    assert!(admits("public", "8.8.8.8:443", None));
    for target in ["127.0.0.1:80", "10.0.0.1:80", "169.254.169.254:80"] {
        assert!(!admits("public", target, Some(("evil.test", Dns))));
    }
    assert!(admits("public", "198.18.0.7:80", Some(("a.test", Dns))));
    assert!(!admits("public", "198.18.0.7:80", None));
}

#[test]
fn a_name_is_trusted_further_the_more_exactly_it_is_written() {
    let reaches = |host, source| {
        [
            "8.8.8.8:80",
            "10.0.0.1:80",
            "127.0.0.1:80",
            "169.254.1.1:80",
        ]
        .map(|target| admits(host, target, Some(("db.example.com", source))))
    };
    assert_eq!(reaches("example.com", Dns), [false; 4]);
    assert_eq!(reaches("db.example.com:81", Dns), [false; 4]);
    assert_eq!(reaches("*.example.com", Dns), [true, false, false, false]);
    assert_eq!(reaches("db.example.com", Dns), [true, true, false, false]);
    assert_eq!(reaches("db.example.com:80", Dns), [true, true, true, false]);
    assert_eq!(reaches("*.example.com", HostsFile), [true; 4]);
}

#[test]
fn a_wildcard_matches_whole_labels_below_its_name() {
    let host: Host = "*.example.com".parse().unwrap();
    assert!(host.lists("a.example.com") && host.lists("a.b.example.com"));
    assert!(!host.lists("example.com") && !host.lists("badexample.com"));
}

#[test]
fn localhost_and_ranges_hold_in_either_family() {
    for target in ["127.0.0.1:5432", "[::1]:5432", "[::ffff:127.0.0.1]:5432"] {
        assert!(admits("localhost:5432", target, None));
        assert!(!admits("localhost:5433", target, None));
    }
    assert!(!admits("localhost", "10.0.0.1:1", Some(("localhost", Dns))));
    assert!(admits("10.0.0.0/8", "[::ffff:10.9.8.7]:1", None));
    assert!(!admits("10.0.0.0/8", "11.0.0.1:1", None));
}
