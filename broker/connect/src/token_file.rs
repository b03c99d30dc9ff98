//! A bearer token in a file, which another program may replace while we run.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use broker_disk::files;
use http::header::AUTHORIZATION;
use http::{HeaderValue, StatusCode};
use reqwest::Response;

use crate::error::{Result, invalid};
use crate::web::{self, Request, Web};

pub struct TokenFile {
    path: PathBuf,
    /// The value of `Authorization`, as the file last had it.
    bearer: Mutex<HeaderValue>,
}

impl TokenFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let bearer = Mutex::new(read_bearer(&path)?);
        Ok(Self { path, bearer })
    }

    /// Sends `request` with the token. If that is refused and the file now holds another, sends it
    /// once more.
    pub async fn send(&self, web: &Web, request: &Request) -> Result<Response> {
        let bearer = self.bearer.lock().unwrap().clone();
        let response = web.send(with_bearer(request, &bearer)).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Ok(newer) = read_bearer(&self.path)
            && newer != bearer
        {
            *self.bearer.lock().unwrap() = newer.clone();
            return web.send(with_bearer(request, &newer)).await;
        }
        Ok(response)
    }
}

fn read_bearer(path: &Path) -> Result<HeaderValue> {
    let text = files::read_text(path)?;
    let words: Vec<_> = text.split_whitespace().collect();
    let path = path.display();
    match words[..] {
        [token] | ["Bearer", token] => web::sensitive_value(&format!("Bearer {token}")),
        [] => Err(invalid!("{path} is missing or empty: put the token in it")),
        _ => Err(invalid!("{path} must hold the token and nothing else")),
    }
}

fn with_bearer(request: &Request, bearer: &HeaderValue) -> Request {
    let mut request = request.clone();
    request.headers.insert(AUTHORIZATION, bearer.clone());
    request
}
