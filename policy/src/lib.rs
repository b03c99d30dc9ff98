//! What the owner allowed, and how that is enforced.

pub mod files;
pub mod network;
mod places;

pub use places::Places;
