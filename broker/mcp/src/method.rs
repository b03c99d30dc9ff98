//! The methods of MCP's requests and notifications.

use std::fmt;
use std::ops::Deref;

use bytestring::ByteString;

/// Declares [`Method`] from one table, so that reading and writing a name can't disagree.
macro_rules! methods {
    ($($variant:ident = $name:literal,)*) => {
        /// A method that broker acts on, or any other, which is passed on as it came.
        ///
        /// Each name has one representation: `Other` never holds the name of another variant. So a
        /// `match` on the variant can't be evaded by the way in which the method was made.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Method {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
            Other(OtherMethod),
        }

        impl Method {
            /// The name on the wire.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(OtherMethod(name)) => name,
                }
            }

            /// The variant that has this name, if there is one.
            pub(crate) fn known(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

methods! {
    // Requests of a client.
    Initialize = "initialize",
    Discover = "server/discover",
    Ping = "ping",
    ListTools = "tools/list",
    CallTool = "tools/call",
    ListPrompts = "prompts/list",
    GetPrompt = "prompts/get",
    ListResources = "resources/list",
    ListResourceTemplates = "resources/templates/list",
    ReadResource = "resources/read",
    Subscribe = "resources/subscribe",
    Unsubscribe = "resources/unsubscribe",
    Listen = "subscriptions/listen",
    Complete = "completion/complete",
    SetLogLevel = "logging/setLevel",
    GetTask = "tasks/get",
    UpdateTask = "tasks/update",
    CancelTask = "tasks/cancel",

    // Requests of a server.
    CreateMessage = "sampling/createMessage",
    Elicit = "elicitation/create",
    ListRoots = "roots/list",

    // Notifications.
    Initialized = "notifications/initialized",
    Cancelled = "notifications/cancelled",
    Progress = "notifications/progress",
    Log = "notifications/message",
    Acknowledged = "notifications/subscriptions/acknowledged",
    ToolsChanged = "notifications/tools/list_changed",
    PromptsChanged = "notifications/prompts/list_changed",
    ResourcesChanged = "notifications/resources/list_changed",
    RootsChanged = "notifications/roots/list_changed",
    ElicitationComplete = "notifications/elicitation/complete",
    ResourceUpdated = "notifications/resources/updated",
    TaskChanged = "notifications/tasks",
}

/// The name of a method that has no variant. Only [`Method::from`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OtherMethod(ByteString);

impl Method {
    /// Whether a modern server may answer it with `input_required`.
    pub(crate) fn takes_input(&self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    /// Whether it is about tasks. Like the two tests below, this covers methods with no variant.
    pub(crate) fn is_about_tasks(&self) -> bool {
        self.as_str().starts_with("tasks/")
    }

    /// Whether it announces that some list has changed.
    pub fn is_list_change(&self) -> bool {
        self.as_str().ends_with("/list_changed")
    }

    /// Whether it is in one of the namespaces that hold only requests.
    pub(crate) fn is_in_request_namespace(&self) -> bool {
        let namespace = self.as_str().split_once('/').map(|(first, _)| first);
        matches!(
            namespace,
            Some("tools" | "prompts" | "resources" | "logging" | "subscriptions")
        )
    }
}

impl From<ByteString> for Method {
    fn from(name: ByteString) -> Self {
        Self::known(&name).unwrap_or(Self::Other(OtherMethod(name)))
    }
}

impl From<&str> for Method {
    /// Copies the name only if it has no variant.
    fn from(name: &str) -> Self {
        Self::known(name).unwrap_or_else(|| Self::Other(OtherMethod(name.into())))
    }
}

impl Deref for Method {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<&str> for Method {
    fn eq(&self, name: &&str) -> bool {
        self.as_str() == *name
    }
}

impl PartialEq<str> for Method {
    fn eq(&self, name: &str) -> bool {
        self.as_str() == name
    }
}

impl fmt::Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Message;

    /// The method of a notification that names it as `spelled`, and the notification written back.
    fn read_and_write(spelled: &str) -> (Method, String) {
        let message = Message::parse(format!(r#"{{"jsonrpc":"2.0","method":"{spelled}"}}"#));
        let message = message.unwrap();
        let line = message.to_text().into_string();
        let Message::Notification { method, .. } = message else {
            panic!("{line} is not a notification");
        };
        (method, line)
    }

    #[test]
    fn a_known_method_is_recognised_however_it_is_escaped() {
        for spelled in ["tools/call", r"tools\/call", r"\u0074ools/call"] {
            assert_eq!(read_and_write(spelled).0, Method::CallTool, "{spelled}");
        }
    }

    #[test]
    fn any_other_method_is_written_back_as_it_came() {
        for name in ["Tools/Call", "tools/call ", "vendor/thing", ""] {
            let (method, line) = read_and_write(name);
            assert!(matches!(method, Method::Other(_)), "{name}");
            assert_eq!(line, format!(r#"{{"jsonrpc":"2.0","method":"{name}"}}"#));
        }
    }
}
