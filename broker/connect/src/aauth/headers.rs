//! Reading the headers in which a resource or a person server says what it wants.

use broker_text::Secret;
use sfv::{BareItem, Dictionary, ListEntry, Parser};

pub const REQUIREMENT: &str = "aauth-requirement";
pub const ACCESS: &str = "aauth-access";
pub const SIGNATURE_ERROR: &str = "signature-error";

#[derive(Debug, Clone, PartialEq)]
pub enum Requirement {
    AgentToken,
    PersonToken,
    AuthToken { resource_token: Secret },
    Interaction { url: String, code: String },
    Approval,
    Clarification,
}

impl Requirement {
    /// Reads `AAuth-Requirement`. `None` for an unknown requirement, or one that lacks a parameter.
    pub fn parse(value: &str) -> Option<Self> {
        let members: Dictionary = Parser::new(value).parse().ok()?;
        let ListEntry::Item(item) = members.get("requirement")? else {
            return None;
        };
        let parameter = |name: &str| Some(word(item.params.get(name)?)?.to_owned());
        Some(match word(&item.bare_item)? {
            "agent-token" => Self::AgentToken,
            "person-token" => Self::PersonToken,
            "auth-token" => Self::AuthToken {
                resource_token: Secret::new(parameter("resource-token")?),
            },
            "interaction" => Self::Interaction {
                url: parameter("url")?,
                code: parameter("code")?,
            },
            "approval" => Self::Approval,
            "clarification" => Self::Clarification,
            _ => return None,
        })
    }
}

/// Why a signature was refused.
#[derive(Debug, PartialEq)]
pub struct SignatureError {
    pub code: String,
    /// The components that must be covered.
    pub required_input: Vec<String>,
}

impl SignatureError {
    /// Reads `Signature-Error`.
    pub fn parse(value: &str) -> Option<Self> {
        let members: Dictionary = Parser::new(value).parse().ok()?;
        let ListEntry::Item(error) = members.get("error")? else {
            return None;
        };
        let required = match members.get("required_input") {
            Some(ListEntry::InnerList(list)) => &list.items[..],
            _ => &[],
        };
        let required_input = required
            .iter()
            .filter_map(|item| word(&item.bare_item))
            .map(String::from)
            .collect();
        Some(Self {
            code: word(&error.bare_item)?.into(),
            required_input,
        })
    }
}

/// Whether `value` is fit for `AAuth-Access`: exactly one token68.
pub fn is_access_token(value: &str) -> bool {
    let token = value.trim_end_matches('=');
    !token.is_empty()
        && token
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/".contains(&byte))
}

/// The text of an item, whether it is written as a token or as a string.
fn word(item: &BareItem) -> Option<&str> {
    item.as_token()
        .map(|token| token.as_str())
        .or(item.as_string().map(|text| text.as_str()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_signature_error_names_what_to_cover() {
        let read = SignatureError::parse(
            r#"error=invalid_input, required_input=("content-digest" "@query")"#,
        );
        let required_input = vec!["content-digest".into(), "@query".into()];
        assert_eq!(
            read,
            Some(SignatureError {
                code: "invalid_input".into(),
                required_input
            })
        );
    }

    #[test]
    fn an_access_token_is_one_token68() {
        assert!(is_access_token("c2Vzc2lvbi0x/+_-.~=="));
        for value in ["", "=", "a b", "a, b", "a=b", "é"] {
            assert!(!is_access_token(value), "{value}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cut_off_requirement_is_never_read_as_another(cut: prop::sample::Index) {
            let whole = r#"requirement=interaction;url="https://ps.example/i";code="A1""#;
            prop_assert_eq!(Requirement::parse(&whole[..cut.index(whole.len() - 5)]), None);
        }

        #[test]
        fn parameters_come_back_whole(url in "[ -~]{0,30}", code in "[ -~]{0,12}", gap in " {0,2}") {
            let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"");
            let value = format!(r#"a=1, requirement=interaction;{gap}code="{}";b;url="{}""#, quote(&code), quote(&url));
            prop_assert_eq!(Requirement::parse(&value), Some(Requirement::Interaction { url, code }));
        }
    }
}
