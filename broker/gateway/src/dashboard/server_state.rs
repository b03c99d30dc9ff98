//! How a server is doing, why, and what its owner can do about that.

use maud::{Markup, html};

use super::Member;
use super::widgets::{Tone, badge, card, copyable, moment, output};
use crate::devices::{DeviceKey, DeviceStatus, ServerState, ServerStatus};
use crate::store::{StoredServer, now};
use crate::web::Problem;

/// A start that takes longer than this, in seconds, gets an explanation.
const SLOW_START: i64 = 5;

/// Where a server is defined, which is where it can be changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Gateway,
    /// `broker up` copies it from policy.toml.
    Policy,
    /// It is the command of this run of `broker up`, and is in no file.
    CommandLine,
}

/// A server with all that is known of it now.
pub struct ServerView {
    pub server: StoredServer,
    pub source: Source,
    /// `None` while its device is offline.
    pub device: Option<DeviceStatus>,
}

pub fn state_badge(server: &StoredServer, device: Option<&DeviceStatus>) -> Markup {
    let state = device.map(|all| all.get(&server.name).map(|it| it.state).unwrap_or_default());
    match state {
        _ if !server.approved => badge(Tone::Warn, "Needs approval"),
        _ if !server.enabled => badge(Tone::Idle, "Disabled"),
        None => badge(Tone::Idle, "Device offline"),
        Some(ServerState::Starting) => badge(Tone::Warn, "Starting"),
        Some(ServerState::Ready) => badge(Tone::Good, "Ready"),
        Some(ServerState::Failed) => badge(Tone::Bad, "Failed"),
        Some(ServerState::Refused) => badge(Tone::Bad, "Refused by device"),
    }
}

impl ServerView {
    pub async fn of(member: &Member, server: StoredServer) -> Result<Self, Problem> {
        let dashboard = &member.dashboard;
        let device = dashboard.store.device(&server.user, &server.device).await?;
        let device = device.ok_or_else(Problem::missing)?;
        let source = match device.follows_policy {
            false => Source::Gateway,
            true if device.temporary_server.as_ref() == Some(&server.name) => Source::CommandLine,
            true => Source::Policy,
        };
        let key = DeviceKey::new(&server.user, &server.device);
        Ok(Self {
            device: dashboard.devices.status(&key).await,
            server,
            source,
        })
    }

    /// For what only a server's owner may do.
    pub async fn owned(member: &Member, id: i64) -> Result<Self, Problem> {
        let server = member.dashboard.store.server(id).await?;
        let server = server.filter(|server| server.user == member.user.id);
        Self::of(member, server.ok_or_else(Problem::missing)?).await
    }

    pub fn path(&self) -> String {
        format!("/servers/{}", self.server.id)
    }

    pub fn status(&self) -> Option<&ServerStatus> {
        self.device.as_ref()?.get(&self.server.name)
    }

    /// Whether its device has no rule that matches. The tunnel has one kind of refusal for that and for a
    /// rule that is disabled, so the device's own advice tells them apart. Only our advice depends on it.
    pub fn awaits_its_owner(&self) -> bool {
        let enable = format!("server enable {}", self.server.name);
        self.status().is_some_and(|status| {
            let is_disabled = status
                .error
                .as_ref()
                .is_some_and(|said| said.ends_with(&enable));
            status.state == ServerState::Refused && !is_disabled
        })
    }

    /// For the owner alone: what a failed server printed may quote its data.
    pub fn troubles(&self) -> Markup {
        html! {
            @if let Some(status) = self.status() {
                (self.slow_start(status))
                @if status.state == ServerState::Refused { (self.refusal(status)) } @else { (self.last_error(status)) }
                (self.denials(status))
            }
        }
    }

    /// The device advises a command that edits policy.toml, where the command of `broker up` has no rule.
    fn reworded(&self, advice: &str) -> String {
        if self.source != Source::CommandLine {
            return advice.into();
        }
        let command = format!(
            "run on the device: broker ctl server grant {} ",
            self.server.name
        );
        advice.replace(&command, "start broker up again with ")
    }

    fn slow_start(&self, status: &ServerStatus) -> Markup {
        let is_slow = status
            .since
            .is_some_and(|since| now() - since >= SLOW_START);
        let explanation = html! {
            div.padded {
                p { "It hasn't answered MCP's first request yet. The usual causes:" }
                ul {
                    li { "npx, uvx or docker is downloading it, which can take minutes the first time." }
                    li { "It waits for something, such as a login or a host that doesn't answer." }
                    li { "It serves HTTP, and needs an option to use stdio." }
                }
                p { "To see what it prints, run on " (self.server.device) ":" }
                (copyable(format!("broker ctl logs {}", self.server.name)))
            }
        };
        html! {
            @if status.state == ServerState::Starting && is_slow { (card("Why it is still starting", explanation)) }
        }
    }

    fn refusal(&self, status: &ServerStatus) -> Markup {
        let said = status.error.as_deref().unwrap_or_default();
        let verb = if self.awaits_its_owner() {
            "approve"
        } else {
            "enable"
        };
        let command = format!("broker ctl server {verb} {}", self.server.name);
        let explanation = html! {
            div.padded {
                p {
                    "Only what its owner has allowed runs on a device. To allow this, run on "
                    (self.server.device) ":"
                }
                (copyable(command))
                details { summary { "What the device said" } (output(said)) }
            }
        };
        card("The device's own policy refused it", explanation)
    }

    fn last_error(&self, status: &ServerStatus) -> Markup {
        let Some(error) = &status.error else {
            return html! {};
        };
        let when = status.error_at.map(moment).unwrap_or_default();
        let error = output(&self.reworded(error));
        // A server whose tools can't be listed is ready too, and has its error since then.
        let is_over = status.state == ServerState::Ready
            && (!status.tools.is_empty() || status.error_at < status.since);
        if is_over {
            return html! {
                details.card.padded { summary { "An earlier error " (when) } (error) }
            };
        }
        card(
            "Last error",
            html! { div.padded { p.muted { (when) } (error) } },
        )
    }

    fn denials(&self, status: &ServerStatus) -> Markup {
        let explanation = html! {
            div.padded {
                @if self.source == Source::CommandLine {
                    p {
                        "Allow only what its job needs. With " code { "--host" } " it gets only the hosts "
                        "that you name, so add " code { "--host public" } " to keep the internet."
                    }
                } @else {
                    p { "Allow only what its job needs. To go through them, run on " (self.server.device) ":" }
                    (copyable(format!("broker ctl server grant {} --denied", self.server.name)))
                }
                @for advice in &status.denials { (output(&self.reworded(advice))) }
            }
        };
        html! { @if !status.denials.is_empty() { (card("Denied by its sandbox", explanation)) } }
    }
}
