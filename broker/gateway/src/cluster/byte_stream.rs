//! A stream of bytes from one replica to another, on a channel of its own.
//!
//! After the opening, the other replica sends pieces, each marked with a first byte that no JSON
//! starts with. The first piece is empty, and says that the stream exists. Any unmarked message,
//! such as a response, ends the stream.
//!
//! The next piece is sent only when the reader has asked for it. A trunk acknowledges bytes as they
//! arrive, so without that a reader that has stalled would have them pile up in memory.

use broker_mcp::Object;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::trunk::{Channel, Incoming};
use super::{Cluster, IncomingCall, calls};

const PIECE_MARK: &[u8] = b"+";
const NEXT: &[u8] = b"next";
/// How many items that are ready at once go into one piece.
const BATCH: usize = 1024;

async fn receive_piece(incoming: &mut Incoming) -> Option<Bytes> {
    let message = incoming.recv().await?;
    Some(message.slice_ref(message.strip_prefix(PIECE_MARK)?))
}

async fn next_piece(mut ends: (Channel, Incoming)) -> Option<(Bytes, (Channel, Incoming))> {
    let (channel, incoming) = &mut ends;
    channel.send(vec![NEXT.into()]).await?;
    Some((receive_piece(incoming).await?, ends))
}

impl Cluster {
    /// The stream that `replica` answers `operation` with, if it has one.
    pub async fn open_stream(
        &self,
        replica: &str,
        operation: &impl Serialize,
    ) -> Option<BoxStream<'static, Bytes>> {
        let (channel, mut incoming) = self.dial(replica)?;
        let opening = calls::opening(operation, "".into(), Object::new());
        channel.send(opening.into_pieces()).await?;
        receive_piece(&mut incoming).await?;
        Some(stream::unfold((channel, incoming), next_piece).boxed())
    }
}

impl IncomingCall {
    /// The other end of [`Cluster::open_stream`]. It returns when the stream ends or the reader
    /// leaves.
    pub async fn reply_with_stream(mut self, bytes: impl Stream<Item = Bytes> + Unpin) {
        let mut batches = bytes.ready_chunks(BATCH);
        let mut piece = vec![PIECE_MARK.into()];
        while self.channel.send(piece).await.is_some() && self.incoming.recv().await.is_some() {
            let batch = tokio::select! {
                batch = batches.next() => batch,
                // The reader has asked already and sends nothing more, so this is its leaving.
                _ = self.incoming.recv() => None,
            };
            let Some(batch) = batch else { return };
            let mut marked = PIECE_MARK.to_vec();
            for item in batch {
                marked.extend_from_slice(&item);
            }
            piece = vec![marked.into()];
        }
    }
}
