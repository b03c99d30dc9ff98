//! The client's input, line by line.

use std::io;

use broker_mcp::{ByteString, Error, code};
use broker_schema::limit;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Above the limit of a message, so that a call that is too large can be refused under its own id.
const MAX_LINE: usize = 2 * limit::FRAME;

pub struct Lines<R>(BufReader<R>);

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        Self(BufReader::with_capacity(64 << 10, input))
    }

    /// The next line that isn't blank, or why it is unusable. Dropping the future loses that line.
    pub async fn next(&mut self) -> io::Result<Option<Result<ByteString, Error>>> {
        loop {
            let (mut line, mut too_long) = (Vec::new(), false);
            while (&mut self.0).take(MAX_LINE as u64).read_until(b'\n', &mut line).await? == MAX_LINE
                && !line.ends_with(b"\n")
            {
                too_long = true;
                line.clear();
            }
            if too_long {
                return Ok(Some(Err(Error::new(code::OVER_LIMIT, "A line is longer than 128 MiB"))));
            }
            if line.is_empty() {
                return Ok(None);
            }
            let Ok(line) = ByteString::try_from(line) else {
                return Ok(Some(Err(Error::new(code::PARSE, "Parse error: not UTF-8"))));
            };
            match line.trim_start_matches('\u{feff}').trim() {
                "" => {}
                text => return Ok(Some(Ok(line.slice_ref(text)))),
            }
        }
    }
}
