//! Giving up the capabilities that root has, or that a service manager granted.

use std::io;

use caps::errors::CapsError;
use caps::{CapSet, Capability, CapsHashSet};

use crate::Error;

/// Leaves a root spawner, and the keepers that it starts, only what they use.
pub fn keep_spawner_capabilities() -> Result<(), Error> {
    let needed = [
        Capability::CAP_CHOWN,        // servers' homes and pipes
        Capability::CAP_DAC_OVERRIDE, // opening granted folders that other accounts own
        Capability::CAP_KILL,         // ending servers
        Capability::CAP_SETGID,       // becoming the servers' account
        Capability::CAP_SETUID,       // likewise
        Capability::CAP_SETPCAP,      // emptying a server's bounding set
    ];
    limit_bounding_set(&needed).map_err(failure)?;
    limit_held(&needed).map_err(failure)
}

/// After this, no program that the process runs can give it a capability.
pub(crate) fn drop_bounding_set() -> Result<(), Error> {
    limit_bounding_set(&[]).map_err(failure)
}

pub(crate) fn drop_capabilities() -> Result<(), Error> {
    limit_held(&[]).map_err(failure)
}

fn limit_bounding_set(kept: &[Capability]) -> Result<(), CapsError> {
    // An ordinary account can't change its bounding set. It is confined with `no_new_privs`, which
    // keeps it from gaining capabilities just as well.
    if !caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
        return Ok(());
    }
    for capability in caps::read(None, CapSet::Bounding)? {
        if !kept.contains(&capability) {
            caps::drop(None, CapSet::Bounding, capability)?;
        }
    }
    Ok(())
}

fn limit_held(kept: &[Capability]) -> Result<(), CapsError> {
    let mut held: CapsHashSet = caps::read(None, CapSet::Permitted)?;
    held.retain(|capability| kept.contains(capability));
    // Clearing the inheritable set clears the ambient one too.
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &held)?;
    caps::set(None, CapSet::Permitted, &held)
}

fn failure(cause: CapsError) -> Error {
    Error::Capabilities(io::Error::other(cause))
}
