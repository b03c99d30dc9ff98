//! What is passed on of a server's proxy request is, to another parser, one request for the host that we judged.
#![no_main]

#[path = "../../spawner/supervisor/src/network/proxy_request.rs"]
mod proxy_request;

use httparse::Status;
use proxy_request::Request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    let Ok(Request { host, plain }) = Request::read(&mut rest) else {
        return;
    };
    assert_eq!(host.to_string().parse().ok().as_ref(), Some(&host));
    let Some(plain) = plain else {
        return;
    };
    let mut body = Vec::new();
    if plain.copy_body(&mut rest, &mut body).is_err() {
        return;
    }
    let line = format!("{} http://{host}{} HTTP/1.1\r\n", plain.method, plain.path);
    let head = [line.as_bytes(), &plain.headers, b"\r\n"].concat();

    let mut headers = vec![httparse::EMPTY_HEADER; input.len()];
    let mut theirs = httparse::Request::new(&mut headers);
    assert_eq!(theirs.parse(&head), Ok(Status::Complete(head.len())));
    let after_host = theirs.path.unwrap().strip_prefix(&format!("http://{host}"));
    assert!(after_host.unwrap().starts_with('/'));

    let values = |name: &str| {
        let headers = theirs.headers.iter();
        let named = headers.filter(|header| header.name.eq_ignore_ascii_case(name));
        Vec::from_iter(named.map(|header| str::from_utf8(header.value).unwrap()))
    };
    assert!(values("host").is_empty());
    let (lengths, encodings) = (values("content-length"), values("transfer-encoding"));
    match (&lengths[..], &encodings[..]) {
        ([], []) => assert!(body.is_empty()),
        ([length], []) => assert_eq!(length.parse(), Ok(body.len())),
        ([], ["chunked"]) => assert!(after_chunks(&body).is_empty()),
        framing => panic!("a body framed as {framing:?} can be read in two ways"),
    }
});

fn after_chunks(mut body: &[u8]) -> &[u8] {
    loop {
        let (start, size) = httparse::parse_chunk_size(body).unwrap().unwrap();
        body = body[start + size as usize..].strip_prefix(b"\r\n").unwrap();
        if size == 0 {
            return body;
        }
    }
}
