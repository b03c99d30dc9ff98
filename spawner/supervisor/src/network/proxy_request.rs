//! A request that the server makes of its proxy (RFC 9112).
//!
//! The real proxy must see the same host as we do, and just one request. So nothing is passed on as
//! it came: we take a request apart, refuse what could be read in two ways, and write it anew.

use std::io::{self, BufRead, Read, Write};

use broker_sandbox::{Host, HostPattern};

const MAX_HEAD_BYTES: u64 = 64 << 10;
/// We write these ourselves, or they are about a connection that ends with us.
const NOT_PASSED_ON: [&str; 6] = [
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "upgrade",
];

#[derive(Debug, PartialEq)]
pub struct Request {
    /// A name or one address, with its port.
    pub host: Host,
    /// Absent for `CONNECT`.
    pub plain: Option<PlainRequest>,
}

/// A request for an `http://` URL.
#[derive(Debug, PartialEq)]
pub struct PlainRequest {
    pub method: String,
    /// With the query.
    pub path: String,
    /// Whole lines, each with its line ending.
    pub headers: Vec<u8>,
    body: Body,
}

#[derive(Debug, PartialEq)]
enum Body {
    None,
    Length(u64),
    Chunked,
}

fn malformed() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// The lines up to the first empty one, without their endings.
pub fn read_head(reader: &mut impl BufRead) -> io::Result<Vec<Vec<u8>>> {
    let mut reader = reader.take(MAX_HEAD_BYTES);
    let mut lines = Vec::new();
    loop {
        match read_line(&mut reader)? {
            line if line.is_empty() => return Ok(lines),
            line => lines.push(line),
        }
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(MAX_HEAD_BYTES).read_until(b'\n', &mut line)?;
    line.pop_if(|last| *last == b'\n').ok_or_else(malformed)?;
    line.pop_if(|last| *last == b'\r');
    match line
        .iter()
        .any(|&byte| byte.is_ascii_control() && byte != b'\t')
    {
        true => Err(malformed()),
        false => Ok(line),
    }
}

impl Request {
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        Self::parse(&read_head(reader)?).ok_or_else(malformed)
    }

    fn parse(lines: &[Vec<u8>]) -> Option<Self> {
        let (first, headers) = lines.split_first()?;
        let words: Vec<_> = str::from_utf8(first).ok()?.split([' ', '\t']).collect();
        let [method, target, "HTTP/1.0" | "HTTP/1.1"] = words[..] else {
            return None;
        };
        if method.eq_ignore_ascii_case("CONNECT") {
            return Some(Self {
                host: one_host(target, 443)?,
                plain: None,
            });
        }
        let rest = target.strip_prefix("http://")?;
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let mut plain = PlainRequest {
            method: is_token(method.as_bytes()).then(|| method.into())?,
            path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
            headers: Vec::new(),
            body: Body::None,
        };
        for line in headers {
            plain.add_header(line)?;
        }
        Some(Self {
            host: one_host(authority, 80)?,
            plain: Some(plain),
        })
    }
}

impl PlainRequest {
    fn add_header(&mut self, line: &[u8]) -> Option<()> {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let name = is_token(name).then(|| String::from_utf8_lossy(name).to_ascii_lowercase())?;
        let value = String::from_utf8_lossy(value[1..].trim_ascii());
        let written = match (name.as_str(), &self.body) {
            ("content-length", Body::None) => {
                let length = value.parse().ok()?;
                self.body = Body::Length(length);
                format!("Content-Length: {length}").into()
            }
            ("transfer-encoding", Body::None) if value.eq_ignore_ascii_case("chunked") => {
                self.body = Body::Chunked;
                b"Transfer-Encoding: chunked".into()
            }
            ("content-length" | "transfer-encoding", _) => return None,
            (name, _) if NOT_PASSED_ON.contains(&name) => return Some(()),
            _ => line.to_vec(),
        };
        self.headers.extend(written);
        self.headers.extend(b"\r\n");
        Some(())
    }

    /// Copies the body, and not a byte of what follows it.
    pub fn copy_body(&self, from: &mut impl BufRead, to: &mut impl Write) -> io::Result<()> {
        match self.body {
            Body::None => Ok(()),
            Body::Length(length) => copy_exactly(length, from, to),
            Body::Chunked => loop {
                let line = String::from_utf8(read_line(from)?).map_err(|_| malformed())?;
                let digits = line.split(';').next().unwrap_or_default().trim();
                let length = u64::from_str_radix(digits, 16).map_err(|_| malformed())?;
                write!(to, "{length:x}\r\n")?;
                copy_exactly(length, from, to)?;
                to.write_all(b"\r\n")?;
                // Trailers are dropped.
                if length == 0 {
                    return read_head(from).map(drop);
                }
                read_line(from)?;
            },
        }
    }
}

fn copy_exactly(length: u64, from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    match io::copy(&mut from.take(length), to)? == length {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn is_token(word: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    !word.is_empty() && word.iter().all(is_allowed)
}

fn one_host(authority: &str, default_port: u16) -> Option<Host> {
    let mut host: Host = authority.parse().ok()?;
    host.port.get_or_insert(default_port);
    match host.pattern {
        HostPattern::Name(_) | HostPattern::Range(_) if !authority.contains('/') => Some(host),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What would be passed on: the host, then the path, headers and body.
    fn passed_on(text: &str) -> Option<String> {
        let mut reader = text.as_bytes();
        let Request { host, plain } = Request::read(&mut reader).ok()?;
        let mut rest = Vec::new();
        if let Some(plain) = plain {
            rest = [plain.path.as_bytes(), b" ", &plain.headers].concat();
            plain.copy_body(&mut reader, &mut rest).ok()?;
        }
        Some(format!("{host} {}", String::from_utf8(rest).unwrap()))
    }

    #[test]
    fn one_request_is_passed_on_and_its_own_host_header_is_not() {
        let second = "GET http://b.test/ HTTP/1.1\r\n\r\n";
        for (first, expected) in [
            ("CONNECT [::1]:8 HTTP/1.1\r\n\r\n", "[::1]:8 "),
            (
                "GET http://A.test?q HTTP/1.1\nHost: b.test\nX: y\n\n",
                "a.test:80 /?q X: y\r\n",
            ),
            (
                "PUT http://a.test:81/p HTTP/1.1\r\ncontent-length: +2\r\n\r\nhi",
                "a.test:81 /p Content-Length: 2\r\nhi",
            ),
            (
                "PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n02;x\r\nhi\r\n0\r\nT: 1\r\n\r\n",
                "a.test:80 / Transfer-Encoding: chunked\r\n2\r\nhi\r\n0\r\n\r\n",
            ),
        ] {
            assert_eq!(
                passed_on(&format!("{first}{second}")).as_deref(),
                Some(expected)
            );
        }
    }

    #[test]
    fn what_a_proxy_could_read_differently_is_refused() {
        for head in [
            "CONNECT 2130706433:80 HTTP/1.1",
            "CONNECT 10.0.0.0/8:80 HTTP/1.1",
            "CONNECT *.a.test:80 HTTP/1.1",
            "GET http://a.test@b.test/ HTTP/1.1",
            "GET http://b.test\\.a.test/ HTTP/1.1",
            "GET http://b.test#.a.test/ HTTP/1.1",
            "GET / HTTP/1.1\r\nHost: a.test",
            "GET http://a.test/\rGET HTTP/1.1",
            "GET http://a.test/ HTTP/1.1\r\nX: y\r\n Host: b.test",
            "PUT http://a.test/ HTTP/1.1\r\nContent-Length : 0",
            "PUT http://a.test/ HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked",
        ] {
            assert_eq!(
                passed_on(&format!("{head}\r\n\r\n0\r\n\r\n")),
                None,
                "{head}"
            );
        }
    }
}
