//! Finding out which era a server speaks, without harming it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Phase, State, Task, Upstream};
use crate::revision::{self, key};
use crate::{Era, Error, Json, Message, Method, Object, Revision, code};

/// Some servers ignore `server/discover`, so after this long `initialize` is sent behind it.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same, for a server that has answered it before and is probably just slow to start.
const LONG_PATIENCE: Duration = Duration::from_secs(90);

/// What a server said of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handshake {
    pub version: String,
    pub capabilities: Json,
    pub info: Option<Json>,
    pub instructions: Option<Json>,
}

/// What is worth storing about a server.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    /// The era to try first at its next start.
    pub first: Option<Era>,
    /// Holds for as long as the process lives.
    pub handshake: Option<Handshake>,
}

impl Handshake {
    fn new(version: &str, result: &Object, info: Option<&Json>) -> Self {
        Self {
            version: version.into(),
            capabilities: Json::from(result.child("capabilities")).detached(),
            info: info.map(Json::detached),
            instructions: result
                .get("instructions")
                .filter(|text| text.as_str().is_some())
                .map(Json::detached),
        }
    }

    /// Stands in for one that was lost, should the server refuse another.
    pub(super) fn assumed() -> Self {
        Self::new(
            "",
            &Object::new().with("capabilities", Object::new().with("tools", Object::new())),
            None,
        )
    }

    pub fn era(&self) -> Era {
        Era::of(&self.version)
    }

    pub fn has(&self, capability: &[&str]) -> bool {
        self.capabilities
            .at(capability)
            .is_some_and(|value| !matches!(&*value.text(), "false" | "null"))
    }

    /// The answer to `server/discover`.
    pub(super) fn describe(&self, tasks: bool) -> Object {
        let mut capabilities = self.capabilities.object().unwrap_or_default();
        if !tasks {
            remove_tasks(&mut capabilities);
        }
        // Any list may change when the server is restarted.
        for list in ["tools", "prompts", "resources"]
            .into_iter()
            .filter(|list| self.has(&[list]))
        {
            capabilities.set(list, capabilities.child(list).with("listChanged", true));
        }
        let mut result = Object::new().with("capabilities", capabilities);
        self.instructions
            .iter()
            .for_each(|text| result.set("instructions", text.clone()));
        self.sign(&mut result);
        result
    }

    pub(super) fn sign(&self, result: &mut Object) {
        self.info
            .iter()
            .for_each(|info| result.meta(|meta| meta.fill(key::SERVER_INFO, info.clone())));
    }
}

pub(super) fn remove_tasks(capabilities: &mut Object) {
    capabilities.remove("tasks");
    let mut extensions = capabilities.child("extensions");
    if extensions.remove("io.modelcontextprotocol/tasks").is_some() {
        capabilities.set("extensions", extensions);
    }
}

impl Upstream {
    pub(super) fn open(&self, state: &mut State, earlier: Option<Handshake>) {
        (state.verbose, state.earlier) = (false, earlier.clone());
        state.listening.forget();
        self.phase.send_replace(Phase::Opening);
        let this = self.arc();
        state.life = Some(Task::spawn(async move {
            match Box::pin(this.greet(earlier)).await {
                Ok(handshake) => this.keep_subscriptions(Arc::new(handshake)).await,
                Err(error) => this.settle(Phase::Refused(error)),
            }
        }));
    }

    /// The state, for the task that opens the process. One that has been replaced runs on until its next
    /// await, and must not touch its successor's process.
    pub(super) fn living(&self) -> Result<MutexGuard<'_, State>, Error> {
        let state = self.state.lock();
        let current = state.life.as_ref().is_some_and(Task::is_current);
        if current {
            Ok(state)
        } else {
            Err(Error::unavailable("The server was restarted"))
        }
    }

    pub(super) fn settle(&self, phase: Phase) {
        if let Ok(_locked) = self.living() {
            self.phase.send_replace(phase);
        }
    }

    async fn greet(&self, earlier: Option<Handshake>) -> Result<Handshake, Error> {
        let Some(earlier) = earlier.filter(|earlier| earlier.era() == Era::Legacy) else {
            return self.probe().await;
        };
        // A legacy server may refuse a second `initialize`, and refuses to list if it has had none.
        let answers = async || {
            let method = if earlier.has(&["tools"]) {
                Method::ListTools
            } else {
                Method::Ping
            };
            self.send_own(Era::Legacy, method, Object::new())?
                .answer()
                .await
        };
        if !earlier.version.is_empty() {
            return if answers().await.is_ok() {
                Ok(earlier)
            } else {
                self.probe().await.or(Ok(earlier))
            };
        }
        match self.probe().await {
            Err(_) if answers().await.is_ok() => Ok(Handshake {
                version: Revision::LATEST_LEGACY.to_string(),
                ..earlier
            }),
            outcome => outcome,
        }
    }

    async fn probe(&self) -> Result<Handshake, Error> {
        let known = self.state.lock().first;
        let first = known.unwrap_or(Era::Modern);
        // Silence is no hint from a server that was legacy before, or over a wire that reports failures.
        let patience = match known {
            _ if !self.options.shared => Duration::MAX,
            None => PATIENCE,
            Some(Era::Modern) => LONG_PATIENCE,
            Some(Era::Legacy) => Duration::MAX,
        };
        let (mut one, mut two) = (pin!(self.attempt(first)), pin!(self.attempt(first.other())));
        let (one, two) = match timeout(patience, &mut one).await {
            Ok(Ok(handshake)) => (Some(Ok(handshake)), None),
            // The wire failed, not the era. A second try could start a second login.
            Ok(Err(error)) if !self.options.shared && error.code() == code::UNAVAILABLE => {
                return Err(error);
            }
            Ok(failed) => (Some(failed), Some(two.await)),
            // Both are on their way, and a server that accepts the later one has locked to it.
            Err(_) => tokio::select! {
                biased;
                one = &mut one => {
                    let patience = if one.is_ok() { PATIENCE } else { Duration::MAX };
                    (Some(one), timeout(patience, two).await.ok())
                }
                two = &mut two => (timeout(if two.is_ok() { Duration::ZERO } else { PATIENCE }, one).await.ok(), Some(two)),
            },
        };
        let next = if matches!(one, Some(Ok(_))) {
            first
        } else {
            first.other()
        };
        let handshake = match (one, two) {
            (_, Some(Ok(handshake))) | (Some(Ok(handshake)), _) => handshake,
            // The era that the server doesn't speak has the less telling error.
            (Some(Err(error)), Some(Err(other)))
                if is_wrong_era(&other) && !is_wrong_era(&error) =>
            {
                return Err(error);
            }
            (_, Some(Err(error))) | (Some(Err(error)), None) => return Err(error),
            (None, None) => unreachable!("one of the two is always awaited"),
        };
        let mut state = self.living()?;
        state.first = Some(next);
        if handshake.era() == Era::Legacy {
            self.wire
                .send(Message::notification(Method::Initialized, Object::new()))?;
        }
        Ok(handshake)
    }

    async fn attempt(&self, era: Era) -> Result<Handshake, Error> {
        if era == Era::Modern {
            let result = self
                .send_own(era, Method::Discover, Object::new())?
                .answer()
                .await?;
            let versions: Vec<String> = result
                .get("supportedVersions")
                .and_then(Json::read)
                .unwrap_or_default();
            if !versions
                .iter()
                .any(|version| version == Revision::MODERN.as_str())
            {
                return Err(revision::unsupported(Revision::MODERN.as_str()));
            }
            return Ok(Handshake::new(
                Revision::MODERN.as_str(),
                &result,
                result.child("_meta").get(key::SERVER_INFO),
            ));
        }
        let greeter = self
            .state
            .lock()
            .greeter
            .clone()
            .ok_or_else(|| Error::unavailable("No client has called"))?;
        let asked = if greeter.era() == era {
            greeter.version
        } else {
            Revision::LATEST_LEGACY
        };
        let info = greeter
            .info
            .clone()
            .or(crate::Client::own(asked).info)
            .unwrap_or(Json::NULL);
        let params = Object::new()
            .with("protocolVersion", asked)
            .with("capabilities", greeter.capabilities.clone());
        let result = self
            .send_own(era, Method::Initialize, params.with("clientInfo", info))?
            .answer()
            .await?;
        let version = result
            .str("protocolVersion")
            .filter(|version| !version.is_empty() && Era::of(version) == era);
        Ok(Handshake::new(
            version.as_deref().unwrap_or(asked.as_str()),
            &result,
            result.get("serverInfo"),
        ))
    }
}

fn is_wrong_era(error: &Error) -> bool {
    matches!(
        error.code(),
        code::METHOD_NOT_FOUND | code::VERSION_UNSUPPORTED
    )
}
