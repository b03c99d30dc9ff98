//! The command-line options for single sign-on.

use broker_text::Secret;

use super::rules::Rule;

#[derive(Clone, clap::Args)]
#[group(id = "oidc")]
#[command(next_help_heading = "Single sign-on")]
pub struct Options {
    /// Let people sign in with the OpenID Connect provider that has this issuer
    #[arg(
        long,
        value_name = "URL",
        env = "BROKER_OIDC_ISSUER",
        requires = "oidc_client_id"
    )]
    pub oidc_issuer: Option<String>,
    /// The gateway's client id at the provider
    #[arg(
        long,
        value_name = "ID",
        env = "BROKER_OIDC_CLIENT_ID",
        requires = "oidc_issuer"
    )]
    pub oidc_client_id: Option<String>,
    /// That client's secret
    #[arg(
        long,
        value_name = "SECRET",
        env = "BROKER_OIDC_CLIENT_SECRET",
        hide_env_values = true,
        requires = "oidc_issuer"
    )]
    pub oidc_client_secret: Option<Secret>,
    /// Let in who has this claim, as in groups=staff or email=*@example.com, or `everyone`. May be repeated
    #[arg(long, value_name = "CLAIM=VALUE", requires = "oidc_issuer")]
    pub oidc_allow: Vec<Rule>,
    /// Let in who has this claim as an admin, and make the provider's other users members. May be repeated
    #[arg(long, value_name = "CLAIM=VALUE", requires = "oidc_issuer")]
    pub oidc_admin: Vec<Rule>,
    /// Ask for this scope too, such as groups. May be repeated
    #[arg(long, value_name = "SCOPE", requires = "oidc_issuer")]
    pub oidc_scope: Vec<String>,
    /// Ask the provider about each account this often
    #[arg(long, default_value_t = 300, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub oidc_recheck: u32,
    /// Suspend an account that the provider has not confirmed for this long
    #[arg(long, default_value_t = 86_400, value_name = "SECONDS")]
    pub oidc_grace: u32,
    /// Refuse passwords and invitations
    #[arg(long, requires = "oidc_issuer")]
    pub no_passwords: bool,
}
