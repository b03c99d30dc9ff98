//! Users and groups.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::unistd::{Group, User};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::kernel;
use crate::output::Output;
use crate::tool::{Effect, NoArguments, Tool, tool};

pub const TOOLS: &[Tool] = &[
    tool!(
        "users/list",
        users,
        Effect::Reads,
        [Format, Privileged, Paged],
        "List the local accounts and their groups."
    ),
    tool!(
        "auth/sudo-rules",
        root_grants,
        Effect::Reads,
        [Format],
        "List the tools that may run as root. There are never any; sudo's own rules are not read."
    ),
];

/// Names for ids, looked up once each. An id without a name stands for itself.
#[derive(Default)]
pub struct Names {
    users: BTreeMap<u32, String>,
    groups: BTreeMap<u32, String>,
}

impl Names {
    pub fn user(&mut self, uid: u32) -> String {
        let look_up = || {
            User::from_uid(uid.into())
                .ok()
                .flatten()
                .map_or(uid.to_string(), |user| user.name)
        };
        self.users.entry(uid).or_insert_with(look_up).clone()
    }

    pub fn group(&mut self, gid: u32) -> String {
        let look_up = || {
            Group::from_gid(gid.into())
                .ok()
                .flatten()
                .map_or(gid.to_string(), |group| group.name)
        };
        self.groups.entry(gid).or_insert_with(look_up).clone()
    }
}

/// Takes a name or an id, as [`gid`] does.
pub fn uid(user: &str) -> Result<u32> {
    User::from_name(user)?
        .map(|user| user.uid.as_raw())
        .or(id(user))
        .with_context(|| format!("there is no user {user:?}"))
}

pub fn gid(group: &str) -> Result<u32> {
    Group::from_name(group)?
        .map(|group| group.gid.as_raw())
        .or(id(group))
        .with_context(|| format!("there is no group {group:?}"))
}

/// The largest number means "no change" to chown(2).
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

pub fn login_group(user: &str) -> Result<u32> {
    Ok(User::from_uid(uid(user)?.into())?
        .with_context(|| format!("there is no user {user:?}"))?
        .gid
        .as_raw())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Users {
    /// Only ids from this one up. People usually start at 1000
    #[serde(default)]
    min_uid: u32,
}

fn users(call: &Call, Users { min_uid }: Users) -> Result<Output> {
    let (users, groups) = (kernel::text("/etc/passwd")?, kernel::text("/etc/group")?);
    let groups: Vec<[&str; 4]> = records(&groups).collect();
    let rows = records(&users).filter_map(|[name, _, uid, gid, comment, home, shell]| {
        let own = groups.iter().find(|group| group[2] == gid).map(|group| group[0]);
        let others = groups.iter().filter(|group| group[2] != gid && group[3].split(',').any(|member| member == name));
        Some(json!({
            "username": name, "uid": id(uid).filter(|&uid| uid >= min_uid)?, "gid": id(gid)?, "group_name": own,
            "comment": comment, "home_dir": home, "shell": shell,
            "groups": Value::from_iter(own.into_iter().chain(others.map(|group| group[0]))),
        }))
    });
    Ok(call.style.rows(
        rows.collect(),
        &["username", "uid", "gid", "home_dir", "shell", "groups"],
    ))
}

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
