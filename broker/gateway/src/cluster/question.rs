//! All that one replica can ask of another, and how each is answered.

use std::sync::Arc;

use broker_mcp::{Client, Json, Message, Method, Object, Outcome, Peer, Request};
use broker_schema::Control;
use serde::{Deserialize, Serialize};

use super::resume;
use crate::app::App;
use crate::devices::DeviceKey;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Comes with the client's method and params.
    Call {
        key: DeviceKey,
        server: String,
        client: Arc<Client>,
        one_way: bool,
    },
    /// Answered with a [`crate::devices::DeviceStatus`] as `status`.
    Status {
        key: DeviceKey,
    },
    Control {
        key: DeviceKey,
        frame: Box<Control>,
    },
    /// `response` is a client's, to a request that this replica sent it.
    Settle {
        session: String,
        response: String,
    },
    /// The rest of an event stream, after the event `place`.
    Resume {
        session: String,
        place: String,
    },
}

impl Question {
    /// `None` if the device, session or stream isn't here, and so nothing was done.
    pub async fn answer(
        self,
        app: &App,
        method: Method,
        params: Object,
        peer: Arc<dyn Peer>,
    ) -> Option<Outcome> {
        let (devices, sessions) = (&app.devices, &app.relay.sessions);
        Some(match self {
            Self::Call {
                key,
                server,
                client,
                one_way,
            } => {
                let request = Request {
                    method,
                    params,
                    client,
                    one_way,
                };
                devices
                    .link(&key)?
                    .admit(&request)?
                    .call(&server, request, peer)
                    .await
            }
            Self::Status { key } => {
                Ok(Object::new().with("status", Json::of(&devices.link(&key)?.status())))
            }
            Self::Control { key, frame } => devices
                .link(&key)?
                .queue
                .control(&frame)
                .map(|()| Object::new()),
            Self::Settle { session, response } => {
                sessions
                    .held(&session)?
                    .session
                    .settle(&Message::parse(response).ok()?);
                Ok(Object::new())
            }
            Self::Resume { session, place } => {
                Box::pin(resume::send(&*sessions.held(&session)?, &place, &*peer)).await?
            }
        })
    }
}
