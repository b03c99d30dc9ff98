//! Memory and swap use.

use serde::Serialize;

/// The figures of free(1), in bytes.
#[derive(Serialize)]
pub struct Memory {
    pub total: u64,
    pub used: u64,
    pub free: u64,
    pub shared: u64,
    #[serde(rename = "buffCache")]
    pub cache: u64,
    pub available: u64,
    pub swap_total: u64,
    pub swap_used: u64,
    pub swap_free: u64,
}
