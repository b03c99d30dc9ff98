//! Handling text that others wrote: a backend, a server, a client, or the user's other programs.
//!
//! Every part of broker uses this crate, the privileged part included, so it has few dependencies
//! and opens no file or socket.
#![forbid(unsafe_code)]

mod escape;
pub mod host_tools;
pub mod lines;
mod mask;
pub mod name;
mod secret;
pub mod secrets;
pub mod withheld;

pub use escape::{head, printable, shell_word};
pub use mask::Masker;
pub use secret::Secret;
