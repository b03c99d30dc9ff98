//! Reading `WWW-Authenticate`.

use std::collections::BTreeSet;

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use http_auth::ChallengeParser;
use reqwest::Response;

use crate::web;

/// What a server says about the bearer token that it wants.
#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub scheme: Scheme,
    pub resource_metadata: Option<String>,
    pub scopes: BTreeSet<String>,
    /// The token is good, but not for this call.
    pub lacks_scope: bool,
}

/// The authentication scheme that a server asks for.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum Scheme {
    /// There is no challenge at all. A server of 2025-03-26 may refuse so and still want OAuth.
    #[default]
    Unnamed,
    /// `Bearer` is offered, perhaps among other schemes.
    Bearer,
    Other,
}

impl Challenge {
    /// The `Bearer` challenge in a header value. Parameters that can't be read count as absent.
    pub fn parse(value: &str) -> Self {
        let mut challenges = ChallengeParser::new(value).map_while(Result::ok);
        let Some(bearer) =
            challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            let scheme = match value.split([' ', ',']).find(|word| !word.is_empty()) {
                None => Scheme::Unnamed,
                Some(first) if first.eq_ignore_ascii_case("bearer") => Scheme::Bearer,
                Some(_) => Scheme::Other,
            };
            return Self {
                scheme,
                ..Self::default()
            };
        };
        let get = |name: &str| {
            let found = bearer
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        Self {
            scheme: Scheme::Bearer,
            resource_metadata: get("resource_metadata"),
            scopes: get("scope")
                .unwrap_or_default()
                .split_whitespace()
                .map(String::from)
                .collect(),
            lacks_scope: get("error").as_deref() == Some("insufficient_scope"),
        }
    }

    /// `None` unless `response` refuses its request for want of a better token.
    pub(crate) fn of(response: &Response) -> Option<Self> {
        let read =
            || Self::parse(&web::field(response.headers(), WWW_AUTHENTICATE).unwrap_or_default());
        match response.status() {
            StatusCode::UNAUTHORIZED => Some(read()),
            StatusCode::FORBIDDEN => Some(read()).filter(|challenge| challenge.lacks_scope),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_malformed_challenge_still_names_its_scheme() {
        assert_eq!(
            Challenge::parse("Bearer resource_metadata=https://a.example/m").scheme,
            Scheme::Bearer
        );
        assert_eq!(
            Challenge::parse(r#"Basic realm="Bearer""#).scheme,
            Scheme::Other
        );
        assert_eq!(Challenge::parse("").scheme, Scheme::Unnamed);
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_follows_bearer_the_scheme_is_known(rest in r#"(Bearer |scope=|[ ,="\\]|\PC){0,20}"#) {
            prop_assert_eq!(Challenge::parse(&format!("Bearer {rest}")).scheme, Scheme::Bearer);
        }

        #[test]
        fn parameters_come_back_whole(url in "[ -~]{0,30}", scopes in prop::collection::btree_set("[a-z:,=]{1,8}", 0..4)) {
            let scope = Vec::from_iter(scopes.clone()).join(" ");
            let value = format!(r#"Basic realm="a, b", bearer Scope="{scope}",resource_metadata="{}""#,
                url.replace('\\', r"\\").replace('"', "\\\""));
            let expected = Challenge { scheme: Scheme::Bearer, resource_metadata: Some(url), scopes, lacks_scope: false };
            prop_assert_eq!(Challenge::parse(&value), expected);
        }
    }
}
