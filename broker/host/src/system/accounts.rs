//! The names and ids of users and groups.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::unistd::{Group, User};

/// Names for ids, looked up once each. An id without a name stands for itself.
#[derive(Default)]
pub struct NameCache {
    users: BTreeMap<u32, String>,
    groups: BTreeMap<u32, String>,
}

impl NameCache {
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
        .or(parse_id(user))
        .with_context(|| format!("there is no user {user:?}"))
}

pub fn gid(group: &str) -> Result<u32> {
    Group::from_name(group)?
        .map(|group| group.gid.as_raw())
        .or(parse_id(group))
        .with_context(|| format!("there is no group {group:?}"))
}

/// A numeric id. The largest number is refused, since it means "no change" to chown(2).
pub fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

/// The id of a user's primary group.
pub fn login_group(user: &str) -> Result<u32> {
    let account = User::from_uid(uid(user)?.into())?;
    let account = account.with_context(|| format!("there is no user {user:?}"))?;
    Ok(account.gid.as_raw())
}
