//! Which entries of the audit trail a search is for.

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::QueryAs;
use sqlx::{Any, FromRow};

use crate::ids::UserId;

/// The condition on `audit_subjects` whose parameters, `$1` to `$15`, [`Filter::query`] binds.
///
/// `REPLACE` is the one exact test for a substring that SQLite and PostgreSQL share.
macro_rules! matching {
    () => {
        r"($1 = '' OR user_id = $1 OR colleague_id = $1) AND ($2 = '' OR kind = $2) AND failed >= $3
          AND ($4 = '' OR REPLACE(details, $4, '') <> details OR REPLACE(details, $5, '') <> details)
          AND ($6 = '' OR REPLACE(details, $6, '') <> details)
          AND ($7 = '' OR REPLACE(details, $7, '') <> details)
          AND (search LIKE $8 ESCAPE '\' OR search LIKE $9 ESCAPE '\')
          AND (search LIKE $10 ESCAPE '\' OR search LIKE $11 ESCAPE '\')
          AND (search LIKE $12 ESCAPE '\' OR search LIKE $13 ESCAPE '\')
          AND (search LIKE $14 ESCAPE '\' OR search LIKE $15 ESCAPE '\')"
    };
}
pub(super) use matching;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Show {
    #[default]
    Everything,
    Calls,
    Failures,
    Changes,
}

/// An empty text matches everything.
#[derive(Clone, Default)]
pub struct Filter {
    /// The owner's id. `None` is everyone.
    pub owner: Option<UserId>,
    pub show: Show,
    /// The name of who did it, or of whose thing it concerned.
    pub user: String,
    pub server: String,
    pub outcome: String,
    /// Up to [`Filter::WORDS`] words, which must all occur.
    pub words: String,
    /// The first and the last time, in Unix microseconds.
    pub since: i64,
    pub until: Option<i64>,
}

/// A member as it stands in a subject's JSON. It can't occur within a value, whose quotes are escaped.
fn member(name: &str, value: &str) -> String {
    if value.is_empty() {
        return String::new();
    }
    format!("\"{name}\":{}", serde_json::Value::from(value))
}

fn escape_like(text: &str) -> String {
    text.replace('\\', r"\\").replace('%', r"\%")
}

/// The pattern for `word` as a client shows a tool of the merged endpoint: `SERVER_TOOL`, perhaps after
/// Claude Code's `mcp__NAME__`. The trail has the server and the tool's own name apart.
fn merged_name_pattern(word: &str) -> Option<String> {
    let prefixed = word
        .strip_prefix("mcp__")
        .and_then(|it| it.split_once("__"));
    let (server, tool) = prefixed.map_or(word, |(_, name)| name).split_once('_')?;
    // A name that was too long, or not unique, ends with a hash.
    let is_hash = |end: &str| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    let tool = match tool.rsplit_once('_') {
        Some((start, end)) if is_hash(end) => start,
        _ => tool,
    };
    // Each `_` of the tool's name stays a wildcard, since it may stand for another character.
    Some(format!(
        "% {} % {}%",
        escape_like(server),
        escape_like(tool)
    ))
}

impl Filter {
    pub const WORDS: usize = 4;

    pub(super) fn query<O>(&self, sql: &'static str) -> QueryAs<'static, Any, O, AnyArguments>
    where
        O: for<'r> FromRow<'r, AnyRow>,
    {
        let kind = match self.show {
            Show::Everything => "",
            Show::Calls | Show::Failures => "call",
            Show::Changes => "admin",
        };
        let mut query = sqlx::query_as(sql)
            .bind(self.owner.clone().unwrap_or_default())
            .bind(kind)
            .bind(i64::from(self.show == Show::Failures))
            .bind(member("user", &self.user))
            .bind(member("owner", &self.user))
            .bind(member("server", &self.server))
            .bind(member("outcome", &self.outcome));
        let words = self.words.to_lowercase();
        let words = words.split_whitespace().chain(std::iter::repeat(""));
        for word in words.take(Self::WORDS) {
            let literal = format!("%{}%", escape_like(word).replace('_', r"\_"));
            // The empty pattern matches no subject.
            let merged = merged_name_pattern(word).unwrap_or_default();
            query = query.bind(literal).bind(merged);
        }
        query
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tools_name_in_a_client_is_taken_apart() {
        for word in [
            "files_read_file",
            "mcp__broker__files_read_file",
            "files_read_file_0a1b2c3d",
        ] {
            assert_eq!(merged_name_pattern(word).unwrap(), "% files % read_file%");
        }
        assert_eq!(merged_name_pattern("files"), None);
    }
}
