//! Keeping calls in flight to echoing servers, and timing each.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use broker_schema::mcp_frame;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};

const SPAN: Duration = Duration::from_secs(1);

/// A server, the message to send it, and how many to keep in flight. Jobs that run together must differ
/// in the length of their frames, which is all that is read of a reply while the clock runs.
pub type Job = (String, String, usize);

/// Returns the first job's calls, seconds and median microseconds.
pub async fn run(
    jobs: &[Job],
    sink: &mut (impl Sink<Message, Error = Error> + Unpin),
    stream: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
) -> Result<Value> {
    let frames: Vec<Utf8Bytes> = jobs
        .iter()
        .map(|(server, message, _)| mcp_frame(server, message).into())
        .collect();
    let in_flight = RefCell::new(vec![VecDeque::new(); jobs.len()]);
    let (due, mut queue) = unbounded_channel::<usize>();
    let mut open = 0;
    for (index, (_, _, window)) in jobs.iter().enumerate() {
        (0..*window).try_for_each(|_| due.send(index))?;
        open += window;
    }

    let send = async {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, 1024).await > 0 {
            for index in batch.drain(..) {
                in_flight.borrow_mut()[index].push_back(Instant::now());
                sink.feed(Message::Text(frames[index].clone())).await?;
            }
            sink.flush().await?;
        }
        anyhow::Ok(())
    };
    let (began, mut times, mut sample) = (Instant::now(), Vec::new(), None);
    let receive = async {
        while open > 0 {
            let reply = stream.next().await.context("closed")??.into_text()?;
            let Some(index) = frames.iter().position(|frame| frame.len() == reply.len()) else {
                let aside = reply.contains("notifications/progress")
                    || reply.contains(r#""ping""#)
                    || reply.is_empty();
                ensure!(aside, "unexpected: {reply:.300}");
                continue;
            };
            let sent = in_flight.borrow_mut()[index]
                .pop_front()
                .context("a reply to no call")?;
            if index == 0 {
                times.push(sent.elapsed());
                sample = Some(reply);
            }
            if began.elapsed() < SPAN {
                due.send(index)?
            } else {
                open -= 1
            }
        }
        Ok(())
    };
    tokio::select! {
        failed = send => bail!("sending ended: {failed:?}"),
        done = receive => done?,
    }
    let seconds = began.elapsed().as_secs_f64();
    let tree = serde_json::from_str::<Value>;
    ensure!(
        tree(&sample.context("no reply")?)? == tree(&frames[0])?,
        "a reply differs from its call"
    );
    times.sort();
    Ok(
        json!({"calls": times.len(), "seconds": seconds, "median": times[times.len() / 2].as_secs_f64() * 1e6}),
    )
}
