//! What a server has been denied, as the spawner has recorded it.

use anyhow::Result;
use broker_disk::stored::VersionedFile;
use broker_disk::{Denial, Denials};
use broker_policy::{Exclusions, Planner, Policy};
use broker_text::name::ServerName;

use crate::installation::Installation;

pub fn recorded(name: &ServerName, installation: &Installation) -> Result<Denials> {
    installation.as_spawner(|| Ok(Denials::load(&installation.places.server_denials(name))?))
}

/// Those that the rule has not lifted since, and that a grant could lift.
pub fn open(name: &ServerName, policy: &Policy, installation: &Installation) -> Result<Denials> {
    let mut denials = recorded(name, installation)?;
    let machine = installation.machine()?;
    let exclusions = Exclusions::new(&machine, []);
    let planner = Planner::new(&machine, policy);
    let grant = policy
        .servers
        .get(&**name)
        .map(|rule| planner.grant(name, rule));
    let is_open = |denial: &Denial| {
        let is_lifted = match &grant {
            Some(Ok(Some(grant))) => grant.lifts(denial),
            Some(Ok(None)) => true,
            Some(Err(_)) | None => false,
        };
        !is_lifted
            && denial
                .path()
                .is_none_or(|path| exclusions.readable(path).is_ok())
    };
    denials.denied.retain(|denied| is_open(&denied.denial));
    Ok(denials)
}
