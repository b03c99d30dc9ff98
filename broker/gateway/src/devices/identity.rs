//! Telling clients apart. Each key is a hash, so that it is short whatever the client has sent.

use broker_mcp::{Client, Era, Json};
use broker_schema::Instances;
use serde_json::Value;

use crate::secret;

/// The key of the instance that all clients share. No hash is this short.
pub const SHARED: &str = "shared";
/// 132 bits of base64.
const KEY_LENGTH: usize = 22;

/// Names the instance that `client` gets.
pub fn instance_key(client: &Client, instances: Instances) -> String {
    match instances {
        Instances::Shared => SHARED.into(),
        // A request that came without a session is given one of its own, and has no `clientInfo`.
        Instances::Session if client.era() == Era::Legacy && client.info.is_some() => {
            key(&["session", &client.holder, &client.id])
        }
        Instances::Session | Instances::Client => client_key(client),
    }
}

/// A *client* is a credential, together with the name and capabilities that come with it.
pub fn client_key(client: &Client) -> String {
    let name = client_name(client).unwrap_or_default();
    key(&["client", &client.holder, &name, &capabilities(client)])
}

/// Equal for all clients that have the same capabilities.
pub fn capabilities_key(client: &Client) -> String {
    key(&["capabilities", &capabilities(client)])
}

pub fn client_name(client: &Client) -> Option<String> {
    client.info.as_ref()?.at(&["name"])?.read()
}

/// Some clients write an object's members in another order each time.
fn capabilities(client: &Client) -> String {
    let Some(mut value) = client.capabilities.read::<Value>() else {
        return client.capabilities.text().into_owned();
    };
    value.sort_all_objects();
    value.to_string()
}

fn key(parts: &[&str]) -> String {
    let mut key = secret::hash(&Json::of(parts).text());
    key.truncate(KEY_LENGTH);
    key
}

#[cfg(test)]
mod tests {
    use broker_mcp::Revision;

    use super::*;

    fn client(holder: &str, info: &str, capabilities: &str) -> Client {
        Client {
            id: broker_mcp::nonce(),
            holder: holder.into(),
            info: Json::parse(info.to_owned()),
            capabilities: Json::parse(capabilities.to_owned()).unwrap(),
            ..Client::own(Revision::LATEST_LEGACY)
        }
    }

    #[test]
    fn a_client_is_its_credential_name_and_capabilities_however_they_are_written() {
        let of = |holder, info, capabilities| client_key(&client(holder, info, capabilities));
        let usual = of("a", r#"{"name":"x","version":"1"}"#, r#"{"p":{},"q":{}}"#);
        assert_eq!(
            usual,
            of(
                "a",
                r#"{"version":"2","name":"x"}"#,
                r#"{"q": {}, "p": {}}"#
            )
        );
        assert_ne!(usual, of("b", r#"{"name":"x"}"#, r#"{"p":{},"q":{}}"#));
        assert_ne!(usual, of("a", r#"{"name":"y"}"#, r#"{"p":{},"q":{}}"#));
        assert_ne!(usual, of("a", r#"{"name":"x"}"#, r#"{"p":{}}"#));
    }

    #[test]
    fn requests_without_a_session_share_their_clients_instance() {
        let of = |info| instance_key(&client("a", info, "{}"), Instances::Session);
        assert_eq!(of(""), of(""));
        assert_ne!(of(r#"{"name":"x"}"#), of(r#"{"name":"x"}"#));
    }
}
