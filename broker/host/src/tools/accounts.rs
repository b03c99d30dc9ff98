//! Listing accounts, and what may run as root.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::call::Call;
use crate::output::Output;
use crate::system::accounts::parse_id;
use crate::system::kernel;
use crate::tool::{Effect, NoArguments, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "users_list",
        users,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List the local accounts and their groups."
    ),
    tool!(
        "auth_sudo-rules",
        root_grants,
        Effect::Reads,
        [Format],
        "List the tools that may run as root. There are never any; sudo's own rules are not read."
    ),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Users {
    /// Only ids from this one up. People usually start at 1000
    #[serde(default)]
    min_uid: u32,
}

fn users(call: &Call, Users { min_uid }: Users) -> Result<Output> {
    let users = kernel::text("/etc/passwd")?;
    let groups = kernel::text("/etc/group")?;
    let groups: Vec<_> = records(&groups).collect();
    let rows = records(&users).filter_map(|[name, _, uid, gid, comment, home, shell]| {
        let mut primary_group = None;
        let mut other_groups = Vec::new();
        for &[group, _, group_id, members] in &groups {
            if group_id == gid {
                primary_group.get_or_insert(group);
            } else if members.split(',').any(|member| member == name) {
                other_groups.push(group);
            }
        }
        Some(json!({
            "username": name,
            "uid": parse_id(uid).filter(|&uid| uid >= min_uid)?,
            "gid": parse_id(gid)?,
            "group_name": primary_group,
            "comment": comment,
            "home_dir": home,
            "shell": shell,
            "groups": Vec::from_iter(primary_group.into_iter().chain(other_groups)),
        }))
    });
    Ok(call.style.rows(
        rows.collect(),
        &["username", "uid", "gid", "home_dir", "shell", "groups"],
    ))
}

/// The lines of `/etc/passwd` or `/etc/group` that have the right number of fields.
fn records<const FIELDS: usize>(text: &str) -> impl Iterator<Item = [&str; FIELDS]> {
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| Vec::from_iter(line.split(':')).try_into().ok())
}

fn root_grants(call: &Call, _: NoArguments) -> Result<Output> {
    Ok(call
        .style
        .output(json!({}), |_| "No tool may run as root.\n".into()))
}
