//! The backend, as `ctl` sees it: the saved credential, the login, and the REST calls.
//!
//! What a backend answers is other people's text, and is escaped before it is printed.

mod api;
pub mod catalog;
pub mod credential;
pub mod device_login;
mod http;
pub mod status;

pub use api::{Api, ListedServer, Listing, Submission};
pub use credential::Credential;
pub use http::{HttpClient, Unauthorized};
