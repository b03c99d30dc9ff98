//! The network half of the daemon: one WebSocket to the backend, and a pump between it and the
//! servers' pipes.
//!
//! It holds the token and nothing else, and confines itself before it reads a byte from the network.
//! It starts no process: it can only ask the spawner, which doesn't trust it. All of it runs on one
//! thread, so shared state sits in cells, and no borrow is held across an `await`.
//!
//! Each module uses only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `in_process` | Does the work below inside the gateway of `broker up` |
//! | `startup` | Meets the spawner, reads the settings, and enters the sandbox |
//! | `tasks` | Listens to the spawner while it keeps the backend connected |
//! | `backend` | Dials, reads frames, pings, and decides when to dial again |
//! | `target` | Which backend that is, and the credential for it |
//! | `pump` | Carries out the hub's actions, and moves bytes to and from each server's pipes |
//! | `uplink`, `spawner` | Sending to the backend; the socket to the spawner |
//! | `report` | The frames that tell the backend of starts and failures |
//! | `hub` | Decides where each message goes and what each event changes. No I/O |
#![forbid(unsafe_code)]

mod backend;
mod hub;
mod in_process;
mod pump;
mod report;
mod spawner;
mod startup;
mod target;
mod tasks;
mod uplink;

pub use in_process::InProcess;
pub use startup::{Error, main};
