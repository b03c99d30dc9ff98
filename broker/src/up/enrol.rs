//! Making this machine a device of its own gateway, with a server for each rule.

use anyhow::Result;
use broker_ctl::rules::outline;
use broker_disk::Places;
use broker_gateway::local::{self, DEVICE};
use broker_policy::{Policy, Rule, TemporaryRule};
use broker_schema::Server;
use broker_text::Secret;

/// Writes the device and its servers to the gateway's database. It can be called again, to follow a
/// change. Returns the clients' token.
pub fn enrol(
    places: &Places,
    policy: &Policy,
    command_rule: Option<&TemporaryRule>,
) -> Result<Secret> {
    let mut servers = Vec::new();
    for (name, rule) in &policy.servers {
        servers.push(server_for(name, rule));
    }
    if let Some(TemporaryRule { name, rule, .. }) = command_rule {
        servers.push(server_for(name, rule));
    }
    let temporary = command_rule.map(|rule| rule.name.as_str());
    local::enrol(&places.gateway(), DEVICE, &servers, temporary)
}

/// The gateway only has to ask for a command that matches the rule. The spawner takes the variables
/// and the working folder from the rule itself.
fn server_for(name: &str, rule: &Rule) -> Server {
    Server {
        server_id: name.to_owned().into(),
        name: name.to_owned(),
        command: rule.program().into(),
        args: outline(rule),
        env: Default::default(),
        working_dir: None,
        enabled: true,
    }
}
