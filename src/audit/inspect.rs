//! `morsel inspect`: how one key is stored.

use bytes::Bytes;

use super::database::Database;
use super::measure::{Gauge, Measured};
use super::replies::natural;
use super::report::Kind;
use super::{Job, Result, scan};
use crate::format::Manifest;
use crate::resp::frame;
use crate::text::{self, Key};

/// Labelled facts about the key in one database.
pub type Description = Vec<(&'static str, String)>;

/// One description for each database that has the key.
pub async fn run(job: &Job, key: &Key) -> Result<Vec<Description>> {
    let mut found = Vec::new();
    _ = job.store.exchange_rules(false).await;
    for database in job.databases().await? {
        let reply = database.call(&[b"TYPE", &key.0]).await?;
        if let Some(kind) = Kind::named(reply[1..].trim_ascii_end()) {
            found.push(describe(&database, key, kind).await?);
        }
    }
    Ok(found)
}

async fn describe(database: &Database<'_>, key: &Key, kind: Kind) -> Result<Description> {
    let mut facts = vec![("key", key.to_string()), ("database", database.number.to_string())];
    let name = Bytes::copy_from_slice(&key.0);
    let sliced = match kind {
        Kind::Hash | Kind::Set => database.collections(std::slice::from_ref(&name)).await.unwrap_or_default().pop(),
        _ => None,
    };
    facts.push(("type", sliced.as_ref().map_or_else(|| kind.to_string(), |it| it.kind.clone())));
    facts.push(("ttl", text::ttl(natural(&database.call(&[b"PTTL", &key.0]).await?))));
    let manifest = if kind == Kind::String { database.manifests(vec![name.clone()]).await?.pop() } else { None };
    match manifest {
        Some((_, Ok(manifest))) => facts.extend(chunked(database, key, manifest).await?),
        Some((_, Err(unreadable))) => facts.push(("stored", format!("chunked, but {unreadable}"))),
        None if let Some(sliced) = sliced => facts.extend(database.describe_collection(&sliced).await?),
        None => {
            let measured = Gauge::exact(database).await.measure(database, vec![name]).await?.pop();
            facts.extend(native(database, key, measured).await?);
        }
    }
    let settings = &database.job.settings;
    facts.extend(settings.rule_for(&key.0).map(|rule| ("rule", format!("match = {:?}", rule.pattern))));
    Ok(facts)
}

async fn native(database: &Database<'_>, key: &Key, measured: Option<Measured>) -> Result<Description> {
    let Some(measured) = measured else { return Ok(vec![("stored", "it was removed just now".to_owned())]) };
    let reply = database.link().call(&[b"OBJECT", b"ENCODING", &key.0]).await;
    let encoding = frame::bulk(&reply).map(|name| format!(", encoded as {}", name.escape_ascii()));
    let is_own = database.job.store.namespace.owns(&key.0);
    let form = if is_own { "one of morsel's own keys" } else { "natively" };
    let mut facts = vec![("stored", format!("{form}{}", encoding.unwrap_or_default()))];
    facts.extend(measured.string_length().map(|length| ("length", exact_size(length))));
    facts.extend(measured.elements().map(|elements| ("elements", text::number(elements))));
    facts.extend((measured.memory > 0).then(|| ("memory", text::size(measured.memory))));
    let lazy_expiry = scan::expires_lazily(database.job).await;
    match scan::big_among(database, vec![measured], lazy_expiry).await?.pop().filter(|_| !is_own) {
        Some(big) => facts.extend([("big", format!("yes, severity {}", big.severity)), ("what to do", big.advice)]),
        None => facts.push(("big", "no".to_owned())),
    }
    Ok(facts)
}

async fn chunked(database: &Database<'_>, key: &Key, manifest: Manifest) -> Result<Description> {
    let chunks = manifest.chunks();
    let mut facts = vec![
        ("stored", "chunked".to_owned()),
        ("length", exact_size(manifest.length as u64)),
        ("chunks", format!("{} of up to {}", text::number(chunks as u64), text::count(manifest.stride as u64, "byte"))),
    ];
    database.job.learn_health().await?;
    let Some(examined) = database.examine(&[(key.0.clone().into(), manifest)]).await?.pop().flatten() else {
        facts.push(("state", "it was replaced just now".to_owned()));
        return Ok(facts);
    };
    if let Some(codec) = manifest.seal.codec {
        let stored = database.stored_bytes(&manifest, examined.is_spread).await?;
        let share = 100.0 * stored as f64 / manifest.length as f64;
        facts.push(("compressed", format!("by {codec} to {} ({share:.1}%)", text::size(stored))));
    }
    let namespace = &database.job.store.namespace;
    if examined.is_spread {
        let first = Key::from(namespace.stored_chunks(&manifest).at(0));
        facts.push(("spread", format!("over {}, from {first}", text::count(manifest.parts() as u64, "slot"))));
    } else {
        let first = Key::from(namespace.chunks(manifest.tag, manifest.id).at(0));
        facts.push(("chunk keys", format!("{first} to :{}", chunks.saturating_sub(1))));
    }
    let missing = text::count(examined.missing, "chunk");
    let state = match examined.missing {
        0 => "whole".to_owned(),
        _ if examined.is_evictable => format!("Redis has evicted {missing}, so the key reads as missing"),
        _ => format!("DAMAGED: {missing} missing, so reads fail; delete or overwrite it"),
    };
    let ledger = match examined.is_recorded {
        true => format!("recorded, with {}", text::count(examined.readers, "leased reader")),
        false => "not recorded; the value reads as usual".to_owned(),
    };
    facts.extend([("state", state), ("ledger", ledger)]);
    Ok(facts)
}

fn exact_size(bytes: u64) -> String {
    let exact = text::count(bytes, "byte");
    if bytes < 1024 { exact } else { format!("{} ({exact})", text::size(bytes)) }
}
