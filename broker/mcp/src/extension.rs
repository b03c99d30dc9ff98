//! The extensions of MCP that broker acts on. Clients and servers name those that they support under
//! `extensions` in their capabilities.

use crate::{Error, Object, code};

/// MCP Apps: a tool names a `ui://` resource, which the client shows as its view.
pub const APPS: &str = "io.modelcontextprotocol/ui";
/// Tasks: a modern server may answer a call with an id, by which the client polls for the result.
pub const TASKS: &str = "io.modelcontextprotocol/tasks";

/// The settings of [`APPS`] for a client that shows views in HTML, the only kind that is specified.
pub fn apps_settings() -> Object {
    Object::new().with("mimeTypes", vec!["text/html;profile=mcp-app".into()])
}

/// Adds an extension to `capabilities`.
pub fn declare(capabilities: Object, name: &'static str, settings: Object) -> Object {
    let extensions = capabilities.child("extensions").with(name, settings);
    capabilities.with("extensions", extensions)
}

/// The refusal of a request about tasks from a client that has not declared them.
pub fn tasks_required() -> Error {
    let required = declare(Object::new(), TASKS, Object::new());
    Error::new(
        code::CAPABILITY_MISSING,
        format!("This needs the extension {TASKS} among the client's capabilities"),
    )
    .with_data(Object::new().with("requiredCapabilities", required))
}

/// Whether a tool's definition says that it runs only as a task.
pub fn requires_task(tool: &Object) -> bool {
    tool.child("execution").str("taskSupport").as_deref() == Some("required")
}

/// Whether a server refused a call, without running it, because it can only run it as a task.
pub(crate) fn is_refusal_without_tasks(error: &Error) -> bool {
    let required = error.0.child("data").child("requiredCapabilities");
    error.code() == code::CAPABILITY_MISSING && required.child("extensions").get(TASKS).is_some()
}
