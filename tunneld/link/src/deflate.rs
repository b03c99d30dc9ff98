//! Compressing one frame, a piece at a time, as raw DEFLATE with a sync flush after each piece.
//!
//! Each frame has a stream of its own. In a shared one, the size of one client's message would depend
//! on the content of another's. `miniz_oxide` has no `unsafe` code.

use miniz_oxide::deflate::core::CompressorOxide;
use miniz_oxide::deflate::stream::deflate;
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush};

use crate::ProtocolError;

/// The most that one compressed piece may expand to.
pub const MAX_PIECE: usize = 32 << 10;
/// zlib's default.
const LEVEL: u8 = 6;

pub struct Deflater(Box<CompressorOxide>);

impl Default for Deflater {
    fn default() -> Self {
        let mut compressor = Box::<CompressorOxide>::default();
        compressor.set_format_and_level(DataFormat::Raw, LEVEL);
        Self(compressor)
    }
}

impl Deflater {
    pub fn compress(&mut self, piece: &[u8]) -> Vec<u8> {
        // What doesn't compress is stored, with a few bytes for each block.
        let mut output = vec![0; 2 * piece.len() + 512];
        let step = deflate(&mut self.0, piece, &mut output, MZFlush::Sync);
        assert_eq!(step.bytes_consumed, piece.len(), "the output has room");
        output.truncate(step.bytes_written);
        output
    }
}

pub struct Inflater(Box<InflateState>);

impl Default for Inflater {
    fn default() -> Self {
        Self(InflateState::new_boxed(DataFormat::Raw))
    }
}

impl Inflater {
    pub fn expand(&mut self, mut piece: &[u8]) -> Result<Vec<u8>, ProtocolError> {
        // The spare byte shows a piece that expands past the limit.
        let mut output = vec![0; MAX_PIECE + 1];
        let mut written = 0;
        // One step stops where the decompressor's own ring buffer wraps.
        loop {
            let step = inflate(&mut self.0, piece, &mut output[written..], MZFlush::None);
            piece = &piece[step.bytes_consumed..];
            written += step.bytes_written;
            if written > MAX_PIECE {
                return Err(ProtocolError::OverLimit);
            }
            if step.status == Err(miniz_oxide::MZError::Data) {
                return Err(ProtocolError::BadDeflate);
            }
            if step.bytes_consumed == 0 && step.bytes_written == 0 {
                break;
            }
        }
        if !piece.is_empty() {
            return Err(ProtocolError::BadDeflate);
        }
        output.truncate(written);
        Ok(output)
    }
}
