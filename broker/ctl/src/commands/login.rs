//! `login` and `logout`.

use anyhow::{Context, Result, bail};
use broker_dial::login::{hostname, origin};
use broker_disk::{Config, state};
use broker_text::{Secret, printable};

use crate::backend::credential::{self, CredentialKind};
use crate::backend::device_login::PendingLogin;
use crate::backend::{Api, Credential, HttpClient, Unauthorized};
use crate::installation::Installation;
use crate::terminal::{self, GOOD, paint, say, warn};
use crate::{clients, user_paths};

#[derive(clap::Args)]
pub struct Login {
    /// The backend's origin, such as https://gateway.example.com [default: the last one used]
    #[arg(long, value_name = "URL", env = "BROKER_BACKEND_URL")]
    backend: Option<String>,
    /// Print the address to confirm the login at, without starting a browser
    #[arg(long)]
    no_open: bool,
    /// Use this key instead of a browser. `-` reads it from a prompt or stdin, out of the process list
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    api_key: Option<Secret>,
    /// With --api-key: the device that the key is for [default: the hostname]
    #[arg(long, value_name = "ID")]
    device_id: Option<String>,
    /// How the backend shows this device [default: the hostname]
    #[arg(long, value_name = "LABEL", alias = "label")]
    device_label: Option<String>,
}

impl Login {
    pub fn run(self, installation: &Installation) -> Result<()> {
        let places = &installation.places;
        let old = credential::load_unchecked(places)?;
        let backend = self.backend.as_deref().or(old.backend_url.as_deref());
        let backend = origin(backend.context("name the backend: broker ctl login --backend URL")?)?;
        let mut config = credential::for_new_login(&old, &backend);
        config.device_label = self.device_label.clone().or(config.device_label);
        match &self.api_key {
            Some(key) => self.with_key(key, &mut config, installation)?,
            None => {
                let http = HttpClient::new(backend.parse()?, installation.network()?)?;
                self.with_browser(http, &mut config)?;
            }
        }
        let credential = Credential::of(&config)?.context("the credential is empty")?;
        credential::save(&config, places)?;
        say(format_args!(
            "{} to {backend} as the device {}.",
            paint(GOOD, "Logged in"),
            printable(&credential.device_id)
        ));
        if !state::is_running(places) {
            say(
                "Start the daemon with `broker ctl install`, or with `broker run` in this terminal.",
            );
        }
        Ok(())
    }

    fn with_key(
        &self,
        key: &Secret,
        config: &mut Config,
        installation: &Installation,
    ) -> Result<()> {
        let key = if key.expose() == "-" {
            terminal::read_secret("API key")?
        } else {
            key.clone()
        };
        config.api_key = Some(key.expose().trim().into());
        config.client_installation_id = None;
        if let Some(device_id) = &self.device_id {
            config.device_id = Some(device_id.clone());
        }
        let credential = Credential::of(config)?.context("the key is empty")?;
        match Api::new(credential, installation)?.list() {
            Ok(_) => {}
            Err(error) if error.is::<Unauthorized>() => {
                bail!("the backend refuses this key, so it was not saved")
            }
            // A machine may be set up before its backend can be reached.
            Err(error) => warn(format_args!("the key could not be checked: {error:#}")),
        }
        Ok(())
    }

    fn with_browser(&self, http: HttpClient, config: &mut Config) -> Result<()> {
        let label = config.device_label.clone().or(self.device_id.clone());
        let label = label.unwrap_or_else(hostname);
        let login = PendingLogin::start(http, &label, config.client_installation_id.as_deref())?;
        let page = login.page()?;
        say(format_args!(
            "Confirm the code {} at {page}",
            printable(login.user_code())
        ));
        // Under sudo the browser would run as root.
        if !self.no_open && user_paths::sudo_caller().is_none() {
            broker_web::browser::open(&page).unwrap_or_else(warn);
        }
        login.wait()?.store_in(config);
        Ok(())
    }
}

/// What to tell the owner of a device that has no login.
pub fn advice() -> &'static str {
    let has_stdiod =
        user_paths::home().is_some_and(|home| !clients::stdiod_settings(&home).is_empty());
    if has_stdiod {
        "To take over stdiod's login, run: broker ctl import"
    } else {
        "Run: broker ctl login --backend URL"
    }
}

/// Deletes the credential first, so that a backend that can't be reached doesn't keep it here.
pub fn logout(installation: &Installation) -> Result<()> {
    let old = credential::load_unchecked(&installation.places)?;
    let logged_out = credential::logged_out(&old);
    if logged_out == old {
        say("Not logged in.");
        return Ok(());
    }
    credential::save(&logged_out, &installation.places)?;
    say("Logged out.");
    if let Err(error) = revoke(&old, installation) {
        warn(format_args!(
            "the backend has not revoked the credential: {error:#}"
        ));
    }
    Ok(())
}

/// An API key was not issued to this device, so it is left valid.
fn revoke(config: &Config, installation: &Installation) -> Result<()> {
    match Credential::of(config)? {
        Some(credential) if credential.kind == CredentialKind::Login => {
            Api::new(credential, installation)?.revoke()
        }
        _ => Ok(()),
    }
}
