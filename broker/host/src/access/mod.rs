//! Which paths the tools may touch. A [`Target`] is the only way to open one, and only
//! [`FileAccess::target`] makes it.

mod bounds;
mod paths;
mod rules;
mod target;

pub use bounds::Access;
pub use paths::expand_tilde;
pub use rules::FileAccess;
pub use target::Target;
