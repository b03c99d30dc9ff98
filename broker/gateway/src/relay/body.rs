//! Reading a POST's body and finding its messages, within its credential's budget.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use broker_mcp::{ByteString, Error, Invalid, Json, Message, Method, code, one_line};
use broker_schema::limit;
use bytes::Bytes;
use futures_util::StreamExt;
use http::StatusCode;
use tokio::time::{Instant, timeout_at};

use super::reply::Refusal;
use crate::lanes;
use crate::outbox::budget::{self, Budget, Charge, FREE};

/// A body may pause for this long, and apart from that must keep up [`SLOWEST`].
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// In bytes a second.
const SLOWEST: u32 = 1024;
/// Parsing a larger body would hold up the other connections of its thread.
const PARSED_IN_PLACE: usize = 128 << 10;
const MAX_BATCH: usize = 1000;
/// An opened member takes this many bytes, however short its text.
const MEMBER_BYTES: usize = 64;
/// The members of the params of all of a batch's messages. One message may have as many.
const MAX_MEMBERS: usize = 1 << 18;

pub enum Messages {
    One(Message),
    Batch(Vec<Message>),
}

fn too_large(why: &str) -> Refusal {
    Refusal::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        Error::new(code::OVER_LIMIT, why),
    )
}

fn no_room() -> Refusal {
    Refusal::too_many(budget::spent("The call was not sent"))
}

/// The messages in `body`, and the charge for working on them. `received` counts the bytes that
/// were read, also if they are refused.
pub async fn read(
    budget: &Arc<Budget>,
    body: Body,
    received: &mut usize,
) -> Result<(Messages, Charge), Refusal> {
    let (bytes, text_charge) = receive(budget, body, received).await?;
    let work_charge = budget.charge();
    if bytes.len() <= PARSED_IN_PLACE {
        return parse(bytes, text_charge, work_charge);
    }
    let _turn = budget.turn.lock().await;
    let parsed = lanes::spawn_lengthy(|| parse(bytes, text_charge, work_charge)).await;
    parsed.map_err(|_| Refusal::unavailable(Error::unavailable("The gateway is stopping")))?
}

/// Bytes are charged as they arrive, so announcing a large body and sending none holds nothing.
async fn receive(
    budget: &Arc<Budget>,
    body: Body,
    received: &mut usize,
) -> Result<(Bytes, Option<Charge>), Refusal> {
    let over_limit = || too_large("The body is over the limit of 64 MiB");
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit::FRAME {
        return Err(over_limit());
    }
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut charge: Option<Charge> = None;
    let mut deadline = Instant::now() + LONGEST_PAUSE;
    loop {
        let Ok(next) = timeout_at(deadline, chunks.next()).await else {
            let why = "The body stalled: it may pause for 15 s, and must come at 1 KiB a second";
            return Err(Refusal::invalid(StatusCode::REQUEST_TIMEOUT, why));
        };
        let chunk = match next {
            Some(Ok(chunk)) => chunk,
            Some(Err(_)) => {
                return Err(Refusal::invalid(
                    StatusCode::BAD_REQUEST,
                    "The body broke off",
                ));
            }
            None => return Ok((bytes.into(), charge)),
        };
        *received += chunk.len();
        if *received > limit::FRAME {
            return Err(over_limit());
        }
        if *received > FREE {
            let uncharged = if charge.is_some() {
                chunk.len()
            } else {
                *received
            };
            let charge = charge.get_or_insert_with(|| budget.charge());
            if !charge.add_bytes(uncharged) {
                return Err(no_room());
            }
        }
        if bytes.is_empty() {
            if chunk.len() == announced {
                return Ok((chunk, charge));
            }
            // Pages take no memory until they are written.
            bytes.reserve_exact(announced);
        }
        bytes.extend_from_slice(&chunk);
        let earned = Duration::from_secs(chunk.len() as u64) / SLOWEST;
        deadline = (deadline + earned).min(Instant::now() + LONGEST_PAUSE);
    }
}

fn parse(
    bytes: Bytes,
    text_charge: Option<Charge>,
    mut charge: Charge,
) -> Result<(Messages, Charge), Refusal> {
    let text = into_line(bytes, text_charge)?;
    let mut members = 0;
    let mut calls = 0;
    let mut open = |text: ByteString| {
        let mut message = Message::parse(text).map_err(|invalid: Invalid| Refusal {
            id: invalid.id,
            ..Refusal::bad(invalid.error)
        })?;
        members += open_members(&mut message);
        calls += usize::from(is_call(&message));
        if members > MAX_MEMBERS {
            return Err(too_large("The params have over 262,144 members in all"));
        }
        Ok(message)
    };
    let messages = match batch_items(&text) {
        None => Messages::One(open(text)?),
        Some(items) if items.len() > MAX_BATCH => {
            let why = format!("A batch may have up to {MAX_BATCH} messages");
            return Err(Refusal::invalid(StatusCode::BAD_REQUEST, why));
        }
        Some(items) => {
            let each = items.into_iter().map(|item| open(item.into_text()));
            Messages::Batch(each.collect::<Result<_, _>>()?)
        }
    };
    if members * MEMBER_BYTES > FREE && !charge.add_bytes(members * MEMBER_BYTES) {
        return Err(no_room());
    }
    charge.add_calls(calls).map_err(Refusal::too_many)?;
    Ok((messages, charge))
}

/// Line breaks are removed first, because that makes a copy. The charge lasts as long as the bytes
/// that it is attached to, so it must be attached to the copy that is kept.
fn into_line(bytes: Bytes, charge: Option<Charge>) -> Result<ByteString, Refusal> {
    let not_text = |_| Refusal::bad(Error::new(code::PARSE, "Parse error: not UTF-8"));
    let mut bytes = match memchr::memchr2(b'\n', b'\r', &bytes) {
        Some(_) => one_line(bytes.clone().try_into().map_err(not_text)?)
            .map_or(bytes, ByteString::into_bytes),
        None => bytes,
    };
    if let Some(charge) = charge {
        bytes = Arc::new(charge).attach(bytes);
    }
    bytes.try_into().map_err(not_text)
}

/// The items of a batch, not yet opened. `text` has no line breaks, so they are slices of it.
fn batch_items(text: &ByteString) -> Option<Vec<Json>> {
    if !text.trim_start().starts_with('[') {
        return None;
    }
    let items = Json::parse_items(text)?;
    (!items.is_empty()).then_some(items)
}

/// Returns how many members the message keeps opened. That includes a request's `_meta`, which is
/// opened now since several later steps read it.
fn open_members(message: &mut Message) -> usize {
    match message {
        Message::Request { params, .. } => {
            params.meta(|meta| meta.iter().count()) + params.iter().count()
        }
        Message::Notification { params, .. } => params.iter().count(),
        Message::Response { outcome, .. } => match outcome {
            Ok(result) => result.iter().count(),
            Err(error) => error.0.iter().count(),
        },
    }
}

/// Responses and cancellations end calls, so the limit on calls must not hold them back.
fn is_call(message: &Message) -> bool {
    match message {
        Message::Request { .. } => true,
        Message::Notification { method, .. } => *method != Method::Cancelled,
        Message::Response { .. } => false,
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;
    use crate::outbox::budget::Budgets;

    /// Sends 40 chunks of `size` spaces, one every 5 s, and then a message.
    async fn trickle(size: usize) -> Result<(), StatusCode> {
        let spaces = stream::iter(0..40).then(move |_| async move {
            tokio::time::sleep(Duration::from_secs(5)).await;
            " ".repeat(size)
        });
        let chunks = spaces.chain(stream::iter([r#"{"jsonrpc":"2.0","method":"x"}"#.into()]));
        let body = Body::from_stream(chunks.map(Ok::<_, std::io::Error>));
        let budget = Budgets::default().of(&"alice".into(), &"token".into());
        let outcome = read(&budget, body, &mut 0).await.map(drop);
        assert!(budget.charge().add_bytes(512 << 20));
        outcome.map_err(|refusal| refusal.status)
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_upload_is_taken_and_one_that_drips_is_ended() {
        assert_eq!(trickle(6000).await, Ok(()));
        assert_eq!(trickle(1).await, Err(StatusCode::REQUEST_TIMEOUT));
    }
}
