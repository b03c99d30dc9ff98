//! What the owner allowed.
//!
//! [`Policy`] is `policy.toml`. [`decide`] holds a server that the backend wants against it, and
//! gives an [`Allowed`] or a [`Refusal`]. A [`Planner`] turns an `Allowed` into a [`Launch`]: the
//! program, its environment, and the grant that `broker-sandbox` will enforce. Neither `Allowed`
//! nor `Launch` can be made in any other way.
//!
//! Nothing here starts a process, changes a file or touches the network.
#![forbid(unsafe_code)]

mod admission;
mod browsers;
mod cache;
mod certificates;
mod databases;
mod decision;
mod environment;
mod exclusions;
mod furnishings;
mod git;
mod idle;
mod installation;
mod invocation;
mod launch;
mod machine;
mod placeholders;
mod planner;
mod policy;
mod program;
mod proxies;
mod python;
mod registries;
mod relocated_data;
mod rule;
mod runtime;
mod scripts;
mod temporary;
pub mod urls;
mod write_grants;

pub use admission::{NotAdmitted, admit, admitted_names};
pub use broker_ipc::Instances;
pub use browsers::nests_browser;
pub use databases::is_database;
pub use decision::{Allowed, Refusal, decide, remote_env, remote_server};
pub use exclusions::{Excluded, Exclusions};
pub use furnishings::{Content, Furnishings, GeneratedFile};
pub use idle::Idle;
pub use installation::Installation;
pub use invocation::is_source_file;
pub use launch::{Launch, LaunchDetails};
pub use machine::Machine;
pub use placeholders::PlaceholderError;
pub use planner::{LaunchError, Planner};
pub use policy::Policy;
pub use program::Program;
pub use relocated_data::RelocatedData;
pub use rule::{Placeholder, Rule, RuleError, Sandbox, Tools, remote};
pub use temporary::TemporaryRule;
