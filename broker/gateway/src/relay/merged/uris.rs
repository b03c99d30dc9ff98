//! The form of a URI that also names its server.
//!
//! That is `broker://SLUG/URI`. A view's URI must keep its scheme, so `ui://PATH` becomes
//! `ui://broker/SLUG/PATH`.

use crate::ids::Slug;
use crate::relay::apps::VIEW_SCHEME;

pub const PREFIX: &str = "broker://";
const VIEW_PREFIX: &str = "ui://broker/";

pub fn qualify(slug: &Slug, uri: &str) -> String {
    match uri.strip_prefix(VIEW_SCHEME) {
        Some(path) => format!("{VIEW_PREFIX}{slug}/{path}"),
        None => format!("{PREFIX}{slug}/{uri}"),
    }
}

/// The server that a qualified URI names, and the URI as that server knows it.
pub fn split(uri: &str) -> Option<(Slug, String)> {
    if let Some(rest) = uri.strip_prefix(VIEW_PREFIX) {
        let (slug, path) = rest.split_once('/')?;
        return Some((slug.into(), format!("{VIEW_SCHEME}{path}")));
    }
    let (slug, own) = uri.strip_prefix(PREFIX)?.split_once('/')?;
    Some((slug.into(), own.into()))
}

/// Whether `uri` has the template's literal parts, in order.
pub fn fits(template: &str, uri: &str) -> bool {
    let mut literals = template.split(['{', '}']).step_by(2);
    let Some(rest) = literals.next().and_then(|start| uri.strip_prefix(start)) else {
        return false;
    };
    let mut literals: Vec<_> = literals.collect();
    let Some(end) = literals.pop() else {
        return rest.is_empty();
    };
    let middle = rest.strip_suffix(end);
    middle
        .and_then(|middle| {
            literals
                .iter()
                .try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_qualified_uri_gives_back_its_server_and_itself() {
        for uri in [
            "export://1",
            "ui://a/b",
            "ui://broker/x/y",
            "broker://x/y:z",
            "",
        ] {
            let qualified = super::qualify(&"prod".into(), uri);
            assert_eq!(qualified.starts_with("ui://"), uri.starts_with("ui://"));
            assert_eq!(super::split(&qualified), Some(("prod".into(), uri.into())));
        }
    }

    #[test]
    fn a_uri_fits_a_template_by_its_literal_parts() {
        assert!(super::fits("db://{table}/rows/{id}", "db://a/rows/7"));
        assert!(super::fits("file:///{+path}", "file:///a/b"));
        assert!(!super::fits("db://{table}/rows/{id}", "db://a/cells/7"));
        assert!(!super::fits("db://{table}.csv", "db://a.json"));
        assert!(!super::fits("db://a", "db://ab"));
    }
}
