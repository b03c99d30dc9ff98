//! The Secret Service on the session bus: GNOME Keyring, KWallet or KeePassXC.
//!
//! Items have the attributes `service` and `username`, as those of the AAuth reference tools do.
//!
//! The few calls are made with zbus, which broker needs anyway. The `secret-service` crate would
//! halve this file, but it can't be built without ciphers and big numbers that we would never use.
//! Its version 6 brings 14 more crates, and about 550 KiB of code in an optimized program.

use std::collections::HashMap;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::address::transport::{Transport, Unix, UnixSocket};
use zbus::connection::Builder;
use zbus::{
    Address, Connection, DynamicType, Error, MessageStream, OwnedObjectPath as Path, OwnedVariant,
    Result, Type, Variant,
};

const SERVICE_PATH: &str = "/org/freedesktop/secrets";
/// The path by which the service says that there is no such object, or that no prompt is needed.
const NO_OBJECT: &str = "/";

/// A secret on the bus: session, cipher parameters, value and media type.
type BusSecret = (Path, Vec<u8>, Vec<u8>, String);

pub async fn read(service: &str, account: &str) -> Result<Option<Vec<u8>>> {
    let bus = Bus::connect().await?;
    let Some(item) = bus.find_item(attributes(service, account)).await? else {
        return Ok(None);
    };
    bus.unlock(&item).await?;
    let (secret,): (BusSecret,) = bus
        .call(&item, "Secret.Item", "GetSecret", &(bus.session().await?,))
        .await?;
    let (_, _, value, _) = secret;
    Ok(Some(value))
}

pub async fn create(service: &str, account: &str, secret: &[u8]) -> Result<()> {
    let bus = Bus::connect().await?;
    let collection: Path = bus
        .call(SERVICE_PATH, "Secret.Service", "ReadAlias", &"default")
        .await?;
    if collection.as_str() == NO_OBJECT {
        return Err(Error::Failure("it has no default collection".into()));
    }
    bus.unlock(&collection).await?;
    let properties = HashMap::from([
        (
            "org.freedesktop.Secret.Item.Label",
            Variant::from(format!("AAuth agent {account}")),
        ),
        (
            "org.freedesktop.Secret.Item.Attributes",
            Variant::from(attributes(service, account)),
        ),
    ]);
    let secret: BusSecret = (
        bus.session().await?,
        Vec::new(),
        secret.into(),
        "text/plain".into(),
    );
    let (_, prompt): (Path, Path) = bus
        .call(
            &collection,
            "Secret.Collection",
            "CreateItem",
            &(properties, secret, false),
        )
        .await?;
    bus.confirm(&prompt).await
}

pub async fn first_account(service: &str) -> Result<Option<String>> {
    let bus = Bus::connect().await?;
    let Some(item) = bus.find_item([("service", service)].into()).await? else {
        return Ok(None);
    };
    bus.unlock(&item).await?;
    let property = ("org.freedesktop.Secret.Item", "Attributes");
    let attributes: OwnedVariant = bus.call(&item, "DBus.Properties", "Get", &property).await?;
    Ok(HashMap::<String, String>::try_from(attributes)?.remove("username"))
}

fn attributes<'a>(service: &'a str, account: &'a str) -> HashMap<&'a str, &'a str> {
    [("service", service), ("username", account)].into()
}

struct Bus(Connection);

impl Bus {
    /// Finds the bus as zbus does, except that an empty variable counts as unset.
    async fn connect() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let address = match variable("DBUS_SESSION_BUS_ADDRESS") {
            Some(address) => address.parse()?,
            None => {
                let usual = || format!("/run/user/{}", nix::unistd::geteuid());
                let socket = variable("XDG_RUNTIME_DIR").unwrap_or_else(usual) + "/bus";
                Address::from(Transport::Unix(Unix::new(UnixSocket::File(socket.into()))))
            }
        };
        Builder::address(address).build().await.map(Self)
    }

    async fn call<T: DeserializeOwned + Type>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<T> {
        let interface = format!("org.freedesktop.{interface}");
        let reply = self.0.call_method(
            Some("org.freedesktop.secrets"),
            path,
            Some(&*interface),
            method,
            arguments,
        );
        reply.await?.body().deserialize()
    }

    /// Whoever can watch the user's bus can also ask it for the secret, so a cipher would add nothing.
    async fn session(&self) -> Result<Path> {
        let opened = self
            .call(
                SERVICE_PATH,
                "Secret.Service",
                "OpenSession",
                &("plain", Variant::from("")),
            )
            .await;
        opened.map(|(_, session): (OwnedVariant, Path)| session)
    }

    /// Prefers an item that is unlocked already, since unlocking one shows the user a dialog.
    async fn find_item(&self, query: HashMap<&str, &str>) -> Result<Option<Path>> {
        let (unlocked, locked): (Vec<Path>, Vec<Path>) = self
            .call(SERVICE_PATH, "Secret.Service", "SearchItems", &query)
            .await?;
        Ok(unlocked.into_iter().chain(locked).next())
    }

    async fn unlock(&self, object: &Path) -> Result<()> {
        let (_, prompt): (Vec<Path>, Path) = self
            .call(SERVICE_PATH, "Secret.Service", "Unlock", &vec![object])
            .await?;
        self.confirm(&prompt).await
    }

    /// Has the service show its own dialog, if it asked to, and waits for the user.
    async fn confirm(&self, prompt: &str) -> Result<()> {
        if prompt == NO_OBJECT {
            return Ok(());
        }
        let rule = format!("type='signal',member='Completed',path='{prompt}'");
        let mut signals = MessageStream::for_match_rule(&*rule, &self.0, None).await?;
        self.call::<()>(prompt, "Secret.Prompt", "Prompt", &"")
            .await?;
        let completed = signals.next().await.transpose()?;
        // The signal's first member says whether the user dismissed the dialog.
        match completed.map(|signal| signal.body().deserialize::<(bool, OwnedVariant)>()) {
            Some(Ok((false, _))) => Ok(()),
            _ => Err(Error::Failure("it was not unlocked".into())),
        }
    }
}
