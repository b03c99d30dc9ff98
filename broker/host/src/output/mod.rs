//! What a tool returns, and how it is laid out.

mod amounts;
mod result;
mod style;

pub use amounts::{clip, human_size, percent};
pub use result::{Output, failure, warning};
pub use style::{DEFAULT_ROWS, Format, MAX_BYTES, Style};
