//! Reading and driving the operating system, for both the tools and the resources.
//!
//! Nothing here knows a tool's name or arguments.

pub mod accounts;
pub mod disks;
pub mod dns;
pub mod kernel;
pub mod machine;
pub mod metadata;
pub mod mode;
pub mod network;
pub mod processes;
pub mod program;
pub mod systemd;
