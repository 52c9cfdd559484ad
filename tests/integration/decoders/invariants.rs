//! What must hold for any bytes at all. The fuzz targets in tests/fuzz include this file too.

use morsel::command::Lookup;
use morsel::format::{Manifest, Namespace, is_manifest};
use morsel::plan::{Plan, Policy, plan};
use morsel::resp::{ProtocolError, ReplyScanner, Request, RequestLimits, RequestScanner, Scanned, frame};
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;

pub const ADMITTED: RequestLimits = RequestLimits { argument_size: 512 << 20, admitted: true };

pub type Arguments = Vec<Vec<u8>>;

/// Cuts a stream into pieces of these sizes, over and over.
fn pieces<'a>(mut stream: &'a [u8], reads: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    let next = move |&size: &usize| stream.split_off(..size.min(stream.len())).filter(|piece| !piece.is_empty());
    reads.iter().cycle().map_while(next)
}

/// The requests in a stream, and the error that ends it. Each is also planned, and read again by `redis-protocol`.
pub fn scan_requests(stream: &[u8], reads: &[usize], limits: RequestLimits) -> (Vec<Arguments>, Option<ProtocolError>) {
    let (mut scanner, mut buffer, mut requests) = (RequestScanner::default(), Vec::new(), Vec::new());
    for piece in pieces(stream, reads) {
        buffer.extend_from_slice(piece);
        loop {
            match scanner.scan(&mut buffer, limits) {
                Ok(Scanned::Whole(len)) => {
                    let request = Request { raw: &buffer[..len], spans: scanner.spans() };
                    let arguments: Arguments = request.spans.iter().map(|span| buffer[span.clone()].to_vec()).collect();
                    if !arguments.is_empty() {
                        assert_eq!(arguments_of(request.raw), arguments, "Redis would read another request");
                        plan_for(request);
                    }
                    requests.push(arguments);
                    buffer.drain(..len);
                }
                Ok(Scanned::Inline(len, usual_form)) => {
                    requests.push(arguments_of(&usual_form));
                    buffer.drain(..len);
                }
                Ok(Scanned::Partial(_)) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
    }
    (requests, None)
}

fn arguments_of(request: &[u8]) -> Arguments {
    let Ok(Some((OwnedFrame::Array(frames), len))) = decode(request) else { panic!("not an array") };
    assert_eq!(len, request.len());
    let bytes = |frame| if let OwnedFrame::BulkString(bytes) = frame { bytes } else { panic!("not a string") };
    frames.into_iter().map(bytes).collect()
}

/// The plan at a chunk size of 64 bytes.
pub fn plan_for(request: Request<'_>) -> Plan {
    thread_local!(static TABLES: (Lookup, Namespace) = (Lookup::default(), Namespace::new("morsel:")));
    TABLES.with(|(lookup, namespace)| {
        let command = lookup.find(&request.raw[request.spans[0].clone()]);
        assert!(command.keys.positions(&request).all(|at| (1..request.spans.len()).contains(&at)));
        let chunk_size_for = |_: &[u8]| Some(64);
        plan(
            command,
            &request,
            &Policy { namespace, allow_keys: true, chunks_expire: true, smallest_chunk_size: 64, chunk_size_for },
        )
    })
}

/// Where each reply ends, and whether the scanner then gave up.
pub fn scan_replies(stream: &[u8], reads: &[usize]) -> (Vec<usize>, bool) {
    let (mut scanner, mut ends, mut scanned, mut arrived) = (ReplyScanner::default(), Vec::new(), 0, 0);
    for piece in pieces(stream, reads) {
        arrived += piece.len();
        while scanned < arrived {
            let Ok((used, is_whole)) = scanner.scan(&stream[scanned..arrived]) else { return (ends, true) };
            scanned += used;
            if !is_whole {
                break;
            }
            ends.push(scanned);
        }
    }
    (ends, false)
}

/// Where the input is cut changes nothing. Only the limit on a line's length depends on it, as in Redis.
pub fn requests(stream: &[u8], reads: &[usize]) {
    for limits in [ADMITTED, RequestLimits { argument_size: 20_000, admitted: false }] {
        assert_eq!(scan_requests(stream, reads, limits), scan_requests(stream, &[usize::MAX], limits));
    }
}

/// Where the input is cut changes nothing, and looking into a reply never panics.
pub fn replies(stream: &[u8], reads: &[usize]) {
    assert_eq!(scan_replies(stream, reads), scan_replies(stream, &[usize::MAX]));
    for part in frame::elements(stream).chain([stream]) {
        assert!(frame::bulk(part).is_none_or(|payload| payload.len() < part.len()));
        assert!(frame::integer(part).is_none() || frame::header(part).is_some());
        assert_eq!(frame::error_text(part).is_some(), frame::is_error(part));
    }
}

/// Only a manifest decodes, and it has just one spelling.
pub fn manifest(bytes: &[u8]) {
    let namespace = Namespace::new("morsel:");
    let decoded = Manifest::decode(bytes, &namespace);
    assert_eq!(decoded.is_some(), is_manifest(bytes));
    if let Some(Ok(manifest)) = decoded {
        assert_eq!(manifest.encode(&namespace), bytes);
        assert!(manifest.chunks() <= manifest.length);
    }
}

/// A manifest with a valid check, whatever its fields say. Chance alone would never make one.
pub fn with_valid_check(fields: &[u8; 40]) -> Vec<u8> {
    let body = [&morsel::format::MAGIC[..], fields].concat();
    [&body, &sha1_smol::Sha1::from(&body).digest().to_string().as_bytes()[..8]].concat()
}
