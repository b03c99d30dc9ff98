//! Making, checking, describing and saving the rules of `policy.toml`.
//!
//! A [`ServerSpec`], which is what the owner typed or a client's settings hold, becomes a
//! [`RuleDraft`]. [`validate`] checks that against this machine, and [`PolicyFile`] saves it.
//! Nothing here prints or asks: the commands do that.

pub(crate) mod denials;
mod describe;
mod draft;
mod grant_options;
mod hazards;
pub(crate) mod logins;
mod losses;
mod named_hosts;
mod named_paths;
mod naming;
mod outline;
mod package_data;
mod policy_file;
mod replacement;
pub(crate) mod review;
mod secrecy;
mod shims;
mod spec;
pub(crate) mod store;
mod validate;

pub use describe::describe_network;
pub(crate) use describe::{command_words, describe, labelled_line};
pub(crate) use draft::lacks_containers;
pub use draft::{ProposedGrant, RuleDraft};
pub(crate) use grant_options::value_name;
pub use grant_options::{GrantOptions, host_arguments};
pub(crate) use losses::losses;
pub(crate) use named_hosts::grant_login_hosts;
pub use naming::name_for;
pub use outline::outline;
pub use policy_file::PolicyFile;
pub(crate) use policy_file::rule_named;
pub(crate) use replacement::Replacement;
pub(crate) use secrecy::{is_secret_setting, looks_secret};
pub use spec::ServerSpec;
pub use validate::validate;
pub(crate) use validate::{editable_spares, ungranted_argument_warnings};
