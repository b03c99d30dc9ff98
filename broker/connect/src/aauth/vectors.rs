//! Known answers: from the AAuth reference implementation (`vectors.json`), and from RFC 9421.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, Method};
use serde::Deserialize;
use serde_json::{Value, json};

use super::checks::Parties;
use super::headers::Requirement;
use super::identity::Identity;
use super::jwt::Jwt;
use super::keys::{Algorithm, Jwk, PrivateKey};
use super::root::RootKey;
use super::session::mint;
use super::signature::{self, FOR_PERSON_SERVER, FOR_RESOURCE};
use crate::web::Request;

static ALL: std::sync::LazyLock<Value> =
    std::sync::LazyLock::new(|| serde_json::from_str(include_str!("vectors.json")).unwrap());
const NOW: u64 = 1_767_225_600;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn private(jwk: &Value) -> PrivateKey {
    Jwk::deserialize(jwk).unwrap().private().unwrap()
}

fn key(name: &str) -> PrivateKey {
    private(&ALL["keys"][name]["private_jwk"])
}

fn token(name: &str) -> Jwt {
    Jwt::parse(text(&ALL["tokens"][name]["jwt"])).unwrap()
}

#[test]
fn thumbprints_match() {
    for (name, vector) in ALL["keys"].as_object().unwrap() {
        assert_eq!(
            key(name).public().thumbprint(),
            vector["thumbprint"],
            "{name}"
        );
    }
}

#[test]
fn each_token_verifies_under_its_issuers_published_key_alone() {
    for (name, vector) in ALL["tokens"].as_object().unwrap() {
        let token = token(name);
        let metadata =
            &ALL["documents"][format!("{}/.well-known/{}", token.claims.iss, token.claims.dwk)];
        let keys = Vec::<Jwk>::deserialize(&ALL["documents"][text(&metadata["jwks_uri"])]["keys"])
            .unwrap();
        let published = keys
            .iter()
            .find(|key| key.kid.as_ref() == Some(&token.header.kid))
            .unwrap();
        assert!(token.is_signed_by(&published.public().unwrap()), "{name}");
        assert_eq!(
            published.public().unwrap(),
            key(text(&vector["signed_by"])).public()
        );
        assert!(!token.is_signed_by(&key("ephemeral").public()), "{name}");
    }
}

#[test]
fn a_peers_key_needs_the_algorithm_of_its_curve() {
    for alg in [
        json!("EdDSA"),
        json!("ES256"),
        json!("none"),
        json!("HS256"),
        json!(""),
    ] {
        let mut jwk = ALL["keys"]["resource"]["private_jwk"].clone();
        jwk["alg"] = alg;
        let jwk = Jwk::deserialize(jwk).unwrap();
        assert!(jwk.public().is_none() && jwk.private().is_ok());
    }
}

#[test]
fn the_agent_token_is_minted_byte_for_byte() {
    let expected = token("agent");
    let identity = Identity {
        issuer: "https://agent.example".into(),
        id: "aauth:local@agent.example".into(),
        person_server: Some("https://ps.example".into()),
        token_lifetime: 3600,
        key_file: None,
        saved_key: None,
        account: String::new(),
        configured_keys: Default::default(),
    };
    let jwk = Jwk::deserialize(&ALL["keys"]["agent_root"]["private_jwk"]).unwrap();
    let root = RootKey::new(Some("2026-01-01_a1b".into()), jwk).unwrap();
    let minted = mint(
        &identity,
        &root,
        &key("ephemeral").public(),
        expected.claims.jti.clone(),
        NOW,
    );
    assert_eq!(minted.text().expose(), expected.text().expose());
}

#[test]
fn requests_are_signed_as_the_reference_signs_them() {
    for vector in ALL["requests"].as_array().unwrap() {
        let name = text(&vector["name"]);
        let expected = vector["headers"].as_object().unwrap();
        let mut request = Request::new(
            text(&vector["method"]).parse().unwrap(),
            text(&vector["url"]).parse().unwrap(),
        );
        request.body = vector["body"].as_str().map(|body| body.to_owned().into());
        for (header, value) in expected
            .iter()
            .filter(|(h, _)| !h.starts_with("signature") && *h != "content-digest")
        {
            request.headers.insert(
                header.parse::<HeaderName>().unwrap(),
                text(value).parse().unwrap(),
            );
        }
        let cover: &[&str] = if name == "post_to_person_server" {
            &FOR_PERSON_SERVER
        } else {
            &FOR_RESOURCE
        };
        let key = key(text(&vector["key"]));
        signature::sign(
            &mut request,
            &key,
            &token(text(&vector["token"])),
            cover,
            NOW,
        )
        .unwrap();

        let (_, base) = signature::base(
            &signature::components(&request, cover),
            &format!(";created={NOW}"),
        );
        assert_eq!(base, vector["signature_base"], "{name}");
        assert_eq!(request.headers.len(), expected.len(), "{name}");
        for (header, value) in expected
            .iter()
            .filter(|(h, _)| *h != "signature" || vector["deterministic"] == true)
        {
            assert_eq!(request.headers[header], text(value), "{name}: {header}");
        }
        for signed in [
            request.headers["signature"].to_str().unwrap(),
            text(&expected["signature"]),
        ] {
            let bytes = BASE64_STANDARD
                .decode(signed.split(':').nth(1).unwrap())
                .unwrap();
            assert!(key.public().verifies(base.as_bytes(), &bytes), "{name}");
        }
    }
}

#[test]
fn requirements_are_read_as_the_reference_reads_them() {
    for vector in ALL["requirement_headers"].as_array().unwrap() {
        let read = match Requirement::parse(text(&vector["value"])) {
            None => Value::Null,
            Some(Requirement::PersonToken) => json!({ "requirement": "person-token" }),
            Some(Requirement::Approval) => json!({ "requirement": "approval" }),
            Some(Requirement::AuthToken { resource_token }) => {
                json!({ "requirement": "auth-token", "resource-token": resource_token.expose() })
            }
            Some(Requirement::Interaction { url, code }) => {
                json!({ "requirement": "interaction", "url": url, "code": code })
            }
            Some(other) => panic!("{other:?}"),
        };
        assert_eq!(read, vector["parsed"], "{}", vector["value"]);
    }
}

#[test]
fn a_token_with_any_checked_claim_wrong_is_refused() {
    let resource = "https://resource.example";
    let person_server = "https://ps.example";
    let parties = Parties {
        resource,
        person_server,
        key: key("ephemeral").public(),
        now: NOW,
    };
    let check = |kind: &str, subject: &Jwt| match kind {
        "person" => parties.person_token(subject),
        "resource" => parties.resource_token(subject, &token("person")),
        _ => parties.auth_token(subject, &token("resource")),
    };
    for (kind, claims) in [
        ("person", &["typ", "exp", "dwk", "iss", "aud", "cnf"][..]),
        (
            "resource",
            &["typ", "exp", "dwk", "iss", "agent_jkt", "ps", "sub"],
        ),
        ("auth", &["typ", "exp", "dwk", "iss", "aud", "cnf", "sub"]),
    ] {
        check(kind, &token(kind)).unwrap();
        for &claim in claims {
            let mut forged = token(kind);
            let mut all = json!(forged.claims);
            match claim {
                "typ" => forged.header.typ = "aa-agent+jwt".into(),
                "exp" => all[claim] = json!(NOW),
                "cnf" => {
                    all[claim]["jwk"] =
                        json!(PrivateKey::generate(Algorithm::Ed25519).public().to_jwk())
                }
                _ => all[claim] = json!("https://other.example"),
            }
            forged.claims = serde_json::from_value(all).unwrap();
            let error = check(kind, &forged).unwrap_err().to_string();
            assert!(
                error.contains(&format!("`{claim}`")),
                "{kind} {claim}: {error}"
            );
        }
    }
}

#[test]
fn rfc_9421_b_2_6_ed25519() {
    let key = private(&json!({
        "kty": "OKP", "crv": "Ed25519",
        "x": "JrQLj5P_89iXES9-vFgrIy29clF9CC_oPPsw3c5D0bs", "d": "n4Ni-HpISpVObnQMW0wOhCKROaIKqKtW_2ZYb2p9KcU",
    }));
    let request = Request::new(
        Method::POST,
        "https://example.com/foo?param=Value&Pet=dog"
            .parse()
            .unwrap(),
    )
    .with("date", "Tue, 20 Apr 2021 02:07:55 GMT")
    .with("content-type", "application/json")
    .with("content-length", "18");
    let cover = [
        "date",
        "@method",
        "@path",
        "@authority",
        "content-type",
        "content-length",
    ];
    let parameters = r#";created=1618884473;keyid="test-key-ed25519""#;
    let (_, base) = signature::base(&signature::components(&request, &cover), parameters);
    assert_eq!(
        BASE64_STANDARD.encode(key.sign(base.as_bytes())),
        "wqcAqbmYJ2ji2glfAMaRy4gruYYnx2nEFN2HN6jrnDnQCK1u02Gb04v9EDgwUPiu4A0w6vuQv5lIp5WPpBKRCw=="
    );
}

#[test]
fn rfc_9421_b_2_4_p256() {
    let key = private(&json!({
        "kty": "EC", "crv": "P-256", "d": "UpuF81l-kOxbjf7T4mNSv0r5tN67Gim7rnf6EFpcYDs",
        "x": "qIVYZVLCrPZHGHjP17CTW0_-D9Lfw0EkjqF7xB4FivA", "y": "Mc4nN9LTDOBhfoUeg8Ye9WedFRhnZXZJA12Qp0zZ6F0",
    }));
    let digest = "sha-512=:mEWXIS7MaLRuGgxOBdODa3xqM1XdEvxoYhvlCFJ41QJgJc4GTsPp29l5oGX69wWdXymyU0rjJuahq4l5aGgfLQ==:";
    let response = [
        ("@status", "200"),
        ("content-type", "application/json"),
        ("content-digest", digest),
        ("content-length", "23"),
    ];
    let parameters = r#";created=1618884473;keyid="test-key-ecc-p256""#;
    let (_, base) = signature::base(
        &response.map(|(name, value)| (name, value.to_owned())),
        parameters,
    );
    let published =
        "wNmSUAhwb5LxtOtOpNa6W5xj067m5hFrj0XQ4fvpaCLx0NKocgPquLgyahnzDnDAUy5eCdlYUEkLIj+32oiasw==";
    assert!(
        key.public()
            .verifies(base.as_bytes(), &BASE64_STANDARD.decode(published).unwrap())
    );
    assert!(
        key.public()
            .verifies(base.as_bytes(), &key.sign(base.as_bytes()))
    );
    assert!(
        !key.public()
            .verifies(b"another base", &key.sign(base.as_bytes()))
    );
}
