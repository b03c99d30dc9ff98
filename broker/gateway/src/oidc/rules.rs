//! Who may enter and who is an admin, by the provider's claims. No I/O.

use std::str::FromStr;

use serde_json::{Map, Value};

/// All that the provider says about one person.
#[derive(Default)]
pub struct Claims(pub Map<String, Value>);

impl Claims {
    /// A claim's name may hold dots, as a URL does. Otherwise they lead into nested objects.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).or_else(|| {
            let mut path = name.split('.');
            let outermost = self.0.get(path.next()?)?;
            path.try_fold(outermost, |value, key| value.get(key))
        })
    }

    /// Adds the claims that are missing here.
    pub fn complete_with(&mut self, mut other: Claims) {
        // `email_verified` is only about the address in the same set of claims. It is dropped where
        // merging would put it beside another address.
        if !self.0.contains_key("email") {
            self.0.remove("email_verified");
        } else if other.0.get("email") != self.0.get("email") {
            other.0.remove("email_verified");
        }
        for (name, value) in other.0 {
            self.0.entry(name).or_insert(value);
        }
    }

    /// What to call the person's account.
    pub fn name(&self) -> Option<&str> {
        ["preferred_username", "email", "name"]
            .into_iter()
            .find_map(|claim| self.get(claim)?.as_str())
    }

    /// Many providers let people type in any address, so one counts only once it is verified.
    fn verified_email(&self) -> Option<&str> {
        let is_verified = self.get("email_verified") == Some(&Value::Bool(true));
        self.get("email")?.as_str().filter(|_| is_verified)
    }
}

#[derive(Clone)]
pub enum Rule {
    Everyone,
    Email(String),
    EmailDomain(String),
    Claim { name: String, value: String },
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "everyone" {
            return Ok(Self::Everyone);
        }
        let (name, value) = text
            .split_once('=')
            .filter(|(name, value)| !name.is_empty() && !value.is_empty())
            .ok_or(
                "write CLAIM=VALUE, such as groups=staff or email=*@example.com, or `everyone`",
            )?;
        let domain = value.strip_prefix("*@").filter(|_| name == "email");
        if domain.unwrap_or(value).contains('*') {
            return Err("the only wildcard is the one in email=*@DOMAIN");
        }
        Ok(match domain {
            Some(domain) => Self::EmailDomain(domain.into()),
            None if name == "email" => Self::Email(value.into()),
            None => Self::Claim {
                name: name.into(),
                value: value.into(),
            },
        })
    }
}

fn holds(claim: &Value, wanted: &str) -> bool {
    match claim {
        Value::String(text) => text == wanted,
        Value::Bool(flag) => wanted.parse() == Ok(*flag),
        Value::Number(number) => number.to_string() == wanted,
        Value::Array(items) => items.iter().any(|item| holds(item, wanted)),
        Value::Null | Value::Object(_) => false,
    }
}

impl Rule {
    fn matches(&self, claims: &Claims) -> bool {
        match self {
            Self::Everyone => true,
            Self::Email(address) => claims
                .verified_email()
                .is_some_and(|email| email.eq_ignore_ascii_case(address)),
            Self::EmailDomain(wanted) => claims
                .verified_email()
                .and_then(|email| email.rsplit_once('@'))
                .is_some_and(|(_, domain)| domain.eq_ignore_ascii_case(wanted)),
            Self::Claim { name, value } => claims.get(name).is_some_and(|it| holds(it, value)),
        }
    }

    fn can_judge(&self, claims: &Claims) -> bool {
        match self {
            Self::Everyone => true,
            Self::Email(_) | Self::EmailDomain(_) => {
                claims.get("email").is_some() && claims.get("email_verified").is_some()
            }
            Self::Claim { name, .. } => claims.get(name).is_some(),
        }
    }
}

pub struct Rules {
    pub allow: Vec<Rule>,
    pub admin: Vec<Rule>,
}

impl Rules {
    fn all(&self) -> impl Iterator<Item = &Rule> {
        self.allow.iter().chain(&self.admin)
    }

    pub fn admit(&self, claims: &Claims) -> bool {
        self.all().any(|rule| rule.matches(claims))
    }

    /// `None` if there is no rule for admins, which leaves roles to the gateway's own admins.
    pub fn is_admin(&self, claims: &Claims) -> Option<bool> {
        if self.admin.is_empty() {
            return None;
        }
        Some(self.admin.iter().any(|rule| rule.matches(claims)))
    }

    /// Whether `claims` has every claim that a rule names.
    pub fn can_judge(&self, claims: &Claims) -> bool {
        self.all().all(|rule| rule.can_judge(claims))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claims(json: Value) -> Claims {
        Claims(serde_json::from_value(json).unwrap())
    }

    fn matches(rule: &str, json: Value) -> bool {
        rule.parse::<Rule>().unwrap().matches(&claims(json))
    }

    #[test]
    fn a_rule_matches_a_whole_value_in_a_text_a_list_or_a_nested_object() {
        assert!(matches("groups=staff", json!({"groups": ["a", "staff"]})));
        assert!(matches("realm.roles=a", json!({"realm": {"roles": ["a"]}})));
        assert!(matches(
            "https://a.example/r=x=y",
            json!({"https://a.example/r": "x=y"})
        ));
        assert!(matches("staff=true", json!({"staff": true})));
        for groups in [
            json!("staff2"),
            json!(["Staff"]),
            json!({"staff": 1}),
            json!(null),
        ] {
            assert!(!matches("groups=staff", json!({"groups": groups})));
        }
    }

    #[test]
    fn an_address_counts_only_when_verified_and_in_that_very_domain() {
        let rule = "email=*@example.com";
        assert!(matches(
            rule,
            json!({"email": "a@Example.com", "email_verified": true})
        ));
        assert!(!matches(rule, json!({"email": "a@example.com"})));
        assert!(!matches(
            "email=a@example.com",
            json!({"email": "a@example.com", "email_verified": false})
        ));
        for email in [
            "a@notexample.com",
            "a@example.com.test",
            "a@example.com@b.test",
        ] {
            assert!(!matches(
                rule,
                json!({"email": email, "email_verified": true})
            ));
        }
    }

    #[test]
    fn one_address_is_not_verified_by_another() {
        let mut first = claims(json!({"email": "a@example.com"}));
        first.complete_with(claims(
            json!({"email": "b@example.com", "email_verified": true}),
        ));
        assert_eq!(first.verified_email(), None);
        let mut first = claims(json!({"email_verified": true}));
        first.complete_with(claims(json!({"email": "b@example.com"})));
        assert_eq!(first.verified_email(), None);
    }

    #[test]
    fn a_rule_that_could_not_match_as_meant_is_refused() {
        for rule in [
            "staff",
            "groups=",
            "=a",
            "groups=*",
            "email=*@*.example.com",
        ] {
            assert!(rule.parse::<Rule>().is_err(), "{rule}");
        }
    }
}
