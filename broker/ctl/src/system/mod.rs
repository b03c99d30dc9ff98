//! What this machine can enforce, found by trying it, and what to do where it falls short.

mod advice;
pub mod probe;
pub(crate) mod promises;
pub(crate) mod trial;

use anyhow::{Result, bail};
use broker_policy::Sandbox;
use broker_sandbox::{Grant, Mode, Unenforceable, WITHOUT_LANDLOCK};

use self::advice::System;
use self::trial::{Confinement, Trial};

const BASIC_SANDBOX: &str = "Or give each server a weaker sandbox: --basic-sandbox, for `broker up` or `broker ctl server grant NAME`";
const NO_SANDBOX: &str = "run each server with no sandbox: --no-sandbox, for `broker up` or `broker ctl server grant NAME`";

/// Fails, with advice for this system, if tunneld and the gateway of `broker up` would refuse to run.
pub fn check_own_processes() -> Result<()> {
    if broker_sandbox::can_confine_own_processes().is_err() {
        bail!(
            "this kernel has no Landlock. {} Or let broker's network side reach your files, by setting {WITHOUT_LANDLOCK}=1, and {NO_SANDBOX}",
            System::this().how_to_get_landlock()
        );
    }
    Ok(())
}

/// Fails, with advice for this system, if it can't start a server in the default sandbox.
pub fn check_sandbox() -> Result<()> {
    let grant = Grant {
        mode: Mode::Supervised(Default::default()),
        ..Grant::default()
    };
    let system = System::this();
    match broker_sandbox::can_enforce(&grant) {
        Err(Unenforceable::NoLandlock) => bail!(
            "this kernel has no Landlock. {} Or {NO_SANDBOX}",
            system.how_to_get_landlock()
        ),
        Err(_) => bail!(
            "the full sandbox needs Linux 5.19 or later. {} {BASIC_SANDBOX}",
            system.how_to_upgrade()
        ),
        Ok(()) => {}
    }
    let start = |sandbox| Trial::new()?.start(Confinement::Server(sandbox)).map(drop);
    match start(Sandbox::Full) {
        Ok(()) => Ok(()),
        Err(_) if start(Sandbox::Basic).is_ok() => bail!(
            "this system doesn't let a server have a supervisor. {} {BASIC_SANDBOX}",
            system.how_to_get_supervisor()
        ),
        Err(fault) => bail!("a trial server did not start: {fault}"),
    }
}
