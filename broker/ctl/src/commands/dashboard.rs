//! `dashboard`.

use anyhow::{Result, bail, ensure};
use broker_gateway::local::sign_in_link;

use crate::backend::Credential;
use crate::installation::Installation;
use crate::local::{HOW_TO_START, Local};
use crate::terminal::{say, warn};
use crate::user_paths;

#[derive(clap::Args)]
pub struct Dashboard {
    /// Print the address, without starting a browser
    #[arg(long)]
    no_open: bool,
}

impl Dashboard {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let page = page(installation)?;
        say(&page);
        // Under sudo the browser would run as root.
        if !self.no_open && user_paths::sudo_caller().is_none() {
            broker_web::browser::open(&page.parse()?).unwrap_or_else(warn);
        }
        Ok(())
    }
}

/// A one-time link into the dashboard of `broker up`. Without that, the backend's front page.
fn page(installation: &Installation) -> Result<String> {
    let local = Local::of(installation);
    if let Some(origin) = local.wait_for_origin() {
        let link = sign_in_link(&installation.places.gateway())?;
        return Ok(format!("{origin}{}", link.expose()));
    }
    ensure!(
        !local.is_in_use(),
        "broker up is not serving. See: broker ctl doctor"
    );
    match Credential::saved(&installation.places)? {
        Some(credential) => Ok(credential.backend()),
        None => bail!("broker up is not running. {HOW_TO_START}"),
    }
}
