//! The client's input, line by line.

use std::io;

use broker_mcp::{Error, code};
use broker_schema::limit;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Above the limit of a message, so that a call that is too large can be refused under its own id.
const MAX_LINE: usize = 2 * limit::FRAME;

pub struct Lines<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        Self(BufReader::with_capacity(64 << 10, input))
    }

    /// The next line, or why it is unusable. Dropping the future loses that line.
    pub async fn next(&mut self) -> io::Result<Option<Result<Vec<u8>, Error>>> {
        let (mut line, mut too_long) = (Vec::new(), false);
        while (&mut self.0)
            .take(MAX_LINE as u64)
            .read_until(b'\n', &mut line)
            .await?
            == MAX_LINE
            && !line.ends_with(b"\n")
        {
            too_long = true;
            line.clear();
        }
        if too_long {
            return Ok(Some(Err(Error::new(
                code::OVER_LIMIT,
                "A line is longer than 128 MiB",
            ))));
        }
        Ok((!line.is_empty()).then_some(Ok(line)))
    }
}
