//! The Secret Service on the session bus: GNOME Keyring, KWallet or KeePassXC.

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

use super::SERVICE;

const TOP: &str = "/org/freedesktop/secrets";

/// Session, cipher parameters, value and media type.
type Secret = (Path, Vec<u8>, Vec<u8>, String);

pub async fn read(account: &str) -> Result<Option<Vec<u8>>> {
    let bus = Bus::connect().await?;
    let Some(item) = bus.first(attributes(account)).await? else {
        return Ok(None);
    };
    bus.unlock(&item).await?;
    let (secret,): (Secret,) = bus
        .call(&item, "Secret.Item", "GetSecret", &(bus.session().await?,))
        .await?;
    Ok(Some(secret.2))
}

pub async fn create(account: &str, secret: &[u8]) -> Result<()> {
    let bus = Bus::connect().await?;
    let collection: Path = bus
        .call(TOP, "Secret.Service", "ReadAlias", &"default")
        .await?;
    if collection.as_str() == "/" {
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
            Variant::from(attributes(account)),
        ),
    ]);
    let secret: Secret = (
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

pub async fn first_account() -> Result<Option<String>> {
    let bus = Bus::connect().await?;
    let Some(item) = bus.first([("service", SERVICE)].into()).await? else {
        return Ok(None);
    };
    bus.unlock(&item).await?;
    let property = ("org.freedesktop.Secret.Item", "Attributes");
    let attributes: OwnedVariant = bus.call(&item, "DBus.Properties", "Get", &property).await?;
    Ok(HashMap::<String, String>::try_from(attributes)?.remove("username"))
}

fn attributes(account: &str) -> HashMap<&str, &str> {
    [("service", SERVICE), ("username", account)].into()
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
                TOP,
                "Secret.Service",
                "OpenSession",
                &("plain", Variant::from("")),
            )
            .await;
        opened.map(|(_, session): (OwnedVariant, Path)| session)
    }

    async fn first(&self, query: HashMap<&str, &str>) -> Result<Option<Path>> {
        let (unlocked, locked): (Vec<Path>, Vec<Path>) = self
            .call(TOP, "Secret.Service", "SearchItems", &query)
            .await?;
        Ok(unlocked.into_iter().chain(locked).next())
    }

    async fn unlock(&self, object: &Path) -> Result<()> {
        let (_, prompt): (Vec<Path>, Path) = self
            .call(TOP, "Secret.Service", "Unlock", &vec![object])
            .await?;
        self.confirm(&prompt).await
    }

    /// Has the service show its own dialog, if it asked to, and waits for the user.
    async fn confirm(&self, prompt: &str) -> Result<()> {
        if prompt == "/" {
            return Ok(());
        }
        let rule = format!("type='signal',member='Completed',path='{prompt}'");
        let mut signals = MessageStream::for_match_rule(&*rule, &self.0, None).await?;
        self.call::<()>(prompt, "Secret.Prompt", "Prompt", &"")
            .await?;
        match signals
            .next()
            .await
            .transpose()?
            .map(|signal| signal.body().deserialize::<(bool, OwnedVariant)>())
        {
            Some(Ok((false, _))) => Ok(()),
            _ => Err(Error::Failure("it was not unlocked".into())),
        }
    }
}
