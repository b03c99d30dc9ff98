//! Every frame but `mcp_frame`.

use std::collections::BTreeMap;

use broker_text::Secret;
use serde::{Deserialize, Serialize};

use crate::lenient::{null_as_default, unknown_as_absent, unknown_as_default};
use crate::{
    Extensions, FailureKind, KnownServers, Offer, ProcessId, ServerId, TunnelError, ValuesEdit,
    ValuesOutcome,
};

/// Values by name. Any of them may be a credential.
type Variables = BTreeMap<String, Secret>;
/// What [`Variables`] are on the wire.
#[cfg(feature = "json-schema")]
type Strings = BTreeMap<String, String>;

/// A frame about the tunnel or its servers, as opposed to one that carries an MCP message.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    /// The device's first frame.
    ClientHello {
        protocol_version: u32,
        /// The same as in the upgrade request's header.
        device_id: String,
        #[serde(default, deserialize_with = "null_as_default")]
        hostname: String,
        #[serde(default, deserialize_with = "null_as_default")]
        label: String,
        #[serde(default, deserialize_with = "null_as_default")]
        os: String,
        #[serde(default, deserialize_with = "null_as_default")]
        client_version: String,
        /// Servers whose process has kept running since an earlier connection.
        #[serde(default, deserialize_with = "null_as_default")]
        currently_running: Vec<ServerId>,
        /// The additions to the protocol that the device has.
        #[serde(
            default,
            deserialize_with = "unknown_as_default",
            skip_serializing_if = "Extensions::is_empty"
        )]
        #[cfg_attr(feature = "json-schema", schemars(with = "Vec<String>"))]
        extensions: Extensions,
        /// With `resume`: the link that the device would carry on with.
        #[serde(
            default,
            deserialize_with = "unknown_as_absent",
            skip_serializing_if = "Option::is_none"
        )]
        link: Option<String>,
    },
    /// The backend's answer, with the whole set of servers that it wants on the device.
    ServerHello {
        protocol_version: u32,
        #[serde(default, deserialize_with = "null_as_default")]
        servers: Vec<Server>,
        /// Those of the device's extensions that the backend has too.
        #[serde(
            default,
            deserialize_with = "unknown_as_default",
            skip_serializing_if = "Extensions::is_empty"
        )]
        #[cfg_attr(feature = "json-schema", schemars(with = "Vec<String>"))]
        extensions: Extensions,
        /// With `resume`: the link that this connection carries. If it is the one that the device named,
        /// the link is resumed and this hello says nothing else.
        #[serde(
            default,
            deserialize_with = "unknown_as_absent",
            skip_serializing_if = "Option::is_none"
        )]
        link: Option<String>,
        /// With `values`: as in `known_servers`.
        #[serde(
            default,
            deserialize_with = "unknown_as_absent",
            skip_serializing_if = "Option::is_none"
        )]
        known_servers: Option<KnownServers>,
    },
    /// From the backend: a change to that set. `added` and `updated` mean the same.
    DesiredStateUpdate {
        #[serde(default, deserialize_with = "null_as_default")]
        added: Vec<Server>,
        #[serde(default, deserialize_with = "null_as_default")]
        updated: Vec<Server>,
        /// The device also deletes the values that it has stored for these.
        #[serde(default, deserialize_with = "null_as_default")]
        removed: Vec<ServerId>,
    },
    /// From the backend: environment variables to merge into the device's store.
    ServerEnvUpdate {
        server_id: ServerId,
        #[serde(default, deserialize_with = "null_as_default")]
        #[cfg_attr(feature = "json-schema", schemars(with = "Strings"))]
        env: Variables,
    },
    /// From the backend: environment variables and placeholder values to merge into the device's store.
    ServerSpecUpdate {
        server_id: ServerId,
        #[serde(default, deserialize_with = "null_as_default")]
        #[cfg_attr(feature = "json-schema", schemars(with = "Strings"))]
        env: Variables,
        /// Keyed by the placeholder with its braces: `{NAME}`.
        #[serde(default, deserialize_with = "null_as_default")]
        #[cfg_attr(feature = "json-schema", schemars(with = "Strings"))]
        templated_args: Variables,
    },
    /// From the device: the outcome of one attempt to start a server. With `instances` it only comes
    /// without `ok`, to say that there is no offer.
    ServerSpawnResult {
        server_id: ServerId,
        ok: bool,
        /// Without `ok`: why, for people to read.
        error: Option<String>,
        /// Without `ok`: why, for programs to read.
        #[serde(
            default,
            deserialize_with = "unknown_as_absent",
            skip_serializing_if = "Option::is_none"
        )]
        failure_kind: Option<FailureKind>,
    },
    /// From the device, with `instances`: the server may be started, on these terms. It answers each
    /// description of the server, and comes again when the terms change.
    ServerOffer {
        server_id: ServerId,
        offer: Offer,
        /// Its instances, some of which may be from an earlier link.
        running: Vec<ProcessId>,
    },
    /// From the backend, with `instances`. One of the next two answers it, with the same `request`.
    InstanceStart {
        server_id: ServerId,
        request: u64,
        /// Whom it is for, only to be shown. Absent if it is no one client's.
        client: Option<String>,
        /// Only if the offer `is_shareable`: 16 digits of lowercase hexadecimal that stand for a user other
        /// than the owner. Each such id has a home of its own.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        colleague: Option<String>,
    },
    InstanceStarted {
        server_id: ServerId,
        request: u64,
        process: ProcessId,
    },
    InstanceFailed {
        server_id: ServerId,
        request: u64,
        error: String,
        #[serde(default, deserialize_with = "unknown_as_absent")]
        failure_kind: Option<FailureKind>,
    },
    /// From the backend, with `instances`. It has no answer.
    InstanceStop {
        server_id: ServerId,
        process: ProcessId,
        /// It has stopped answering, which the device's owner should hear of.
        #[serde(default)]
        is_stuck: bool,
    },
    /// From the device, with `instances`: the process takes no more messages, but may still answer.
    /// `server_offline` follows, unless the backend has asked for this.
    InstanceStopping {
        server_id: ServerId,
        process: ProcessId,
    },
    /// From the backend, with `values`: whose values the device may keep. It comes before a
    /// `desired_state_update` that changes this.
    KnownServers {
        servers: KnownServers,
    },
    /// From the backend, with `values`. It is answered by a `values_result` with the same `request`.
    ValuesEdit {
        request: u64,
        server_id: ServerId,
        edit: ValuesEdit,
    },
    /// From the device, with `values`: the edit is on its disk, or was refused.
    ValuesResult {
        request: u64,
        server_id: ServerId,
        outcome: ValuesOutcome,
    },
    /// From the device, with `denials`. It comes before the server's answer to the call that was denied.
    ServerDenials {
        server_id: ServerId,
        /// The instance that `fresh` is about.
        process: Option<ProcessId>,
        /// Advice on each of the latest denials that the server's rule has not lifted.
        standing: Vec<String>,
        /// What has been denied just now, perhaps not for the first time.
        fresh: Vec<DenialAdvice>,
    },
    TunnelError(TunnelError),
    /// From either end, and answered with `pong`.
    Ping,
    Pong,
}

impl Control {
    /// The text of the WebSocket message.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a frame has only string keys")
    }
}

/// A server that the backend wants on the device.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
pub struct Server {
    /// The routing key.
    pub server_id: ServerId,
    pub name: String,
    pub command: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub args: Vec<String>,
    /// Used only if the device has no variables stored for this server.
    #[serde(default, deserialize_with = "null_as_default")]
    #[cfg_attr(feature = "json-schema", schemars(with = "Strings"))]
    pub env: Variables,
    pub working_dir: Option<String>,
    /// A disabled server is stopped, and keeps its stored values.
    pub enabled: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "json-schema", derive(schemars::JsonSchema))]
pub struct DenialAdvice {
    /// A few sentences for the server's owner, which end with the command that lifts the denial.
    pub advice: String,
    /// Runtimes try this unasked, so it is worth showing only beside a failure.
    pub is_routine: bool,
}
