//! Limits on one server's whole process tree.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Caps {
    pub memory: Option<MemorySize>,
    /// Threads don't count.
    pub processes: Option<NonZeroU32>,
}

/// Written as `512M` or `2G`, in powers of 1,024.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MemorySize {
    mebibytes: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is no amount of memory. Write a number and its unit, as in \"512M\" or \"2G\"")]
pub struct InvalidMemorySize(String);

impl MemorySize {
    pub fn bytes(self) -> u64 {
        u64::from(self.mebibytes) << 20
    }

    pub fn doubled(self) -> Self {
        Self {
            mebibytes: self.mebibytes.saturating_mul(2),
        }
    }
}

impl FromStr for MemorySize {
    type Err = InvalidMemorySize;

    fn from_str(text: &str) -> Result<Self, InvalidMemorySize> {
        let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let per_unit = match text[number.len()..].to_ascii_uppercase().as_str() {
            "M" | "MB" | "MIB" => 1.0,
            "G" | "GB" | "GIB" => 1024.0,
            _ => return Err(InvalidMemorySize(text.into())),
        };
        match number.trim().parse::<f64>().map(|count| count * per_unit) {
            Ok(mebibytes) if (1.0..=u32::MAX.into()).contains(&mebibytes) => Ok(Self {
                mebibytes: mebibytes as u32,
            }),
            _ => Err(InvalidMemorySize(text.into())),
        }
    }
}

impl fmt::Display for MemorySize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.mebibytes % 1024 {
            0 => write!(formatter, "{}G", self.mebibytes / 1024),
            _ => write!(formatter, "{}M", self.mebibytes),
        }
    }
}

impl TryFrom<String> for MemorySize {
    type Error = InvalidMemorySize;

    fn try_from(text: String) -> Result<Self, InvalidMemorySize> {
        text.parse()
    }
}

impl From<MemorySize> for String {
    fn from(size: MemorySize) -> Self {
        size.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        let read = |text: &str| text.parse::<MemorySize>().map(String::from).ok();
        for (written, plain) in [("2G", "2G"), ("2048m", "2G"), ("1.5 GiB", "1536M")] {
            assert_eq!(read(written).as_deref(), Some(plain));
        }
        for text in ["", "512", "0M", "-1G", "G", "2T", "1e30G", "nanG"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
