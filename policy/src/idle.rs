//! A rule's `idle`: how long an instance runs on after its client's last use.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Largest first.
const UNITS: [(char, u32); 4] = [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Idle {
    Seconds(u32),
    Never,
}

#[derive(Debug, thiserror::Error)]
#[error("`idle` is a time such as \"90s\", \"15m\", \"1h\" or \"2d\", or else \"never\"")]
pub struct InvalidIdle;

impl Default for Idle {
    fn default() -> Self {
        Self::Seconds(3600)
    }
}

impl Idle {
    pub fn limit(self) -> Option<Duration> {
        match self {
            Self::Seconds(seconds) => Some(Duration::from_secs(seconds.into())),
            Self::Never => None,
        }
    }
}

impl FromStr for Idle {
    type Err = InvalidIdle;

    fn from_str(text: &str) -> Result<Self, InvalidIdle> {
        if text == "never" {
            return Ok(Self::Never);
        }
        let in_unit = |(suffix, seconds): (char, u32)| {
            let count: u32 = text.strip_suffix(suffix)?.trim_end().parse().ok()?;
            count.checked_mul(seconds).filter(|total| *total > 0)
        };
        let seconds = UNITS.into_iter().find_map(in_unit);
        seconds.map(Self::Seconds).ok_or(InvalidIdle)
    }
}

impl fmt::Display for Idle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self::Seconds(total) = self else {
            return formatter.write_str("never");
        };
        let exact = UNITS.into_iter().find(|(_, unit)| total % unit == 0);
        let (suffix, unit) = exact.expect("the last unit is one second");
        write!(formatter, "{}{suffix}", total / unit)
    }
}

impl TryFrom<String> for Idle {
    type Error = InvalidIdle;

    fn try_from(text: String) -> Result<Self, InvalidIdle> {
        text.parse()
    }
}

impl From<Idle> for String {
    fn from(idle: Idle) -> Self {
        idle.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_unit_and_is_written_in_the_largest() {
        for (text, written) in [("90s", "90s"), ("120m", "2h"), ("never", "never")] {
            assert_eq!(text.parse::<Idle>().unwrap().to_string(), written);
        }
        for text in ["", "60", "0s", "-1h", "1.5h", "1w", "99999d"] {
            assert!(text.parse::<Idle>().is_err(), "{text}");
        }
    }
}
