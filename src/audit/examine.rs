//! Whether a chunked value has all its chunks, and how much they hold.

use bytes::Bytes;

use super::Result;
use super::database::Database;
use super::replies::{natural, naturals, of_its_type};
use crate::format::{ChunkKeys, Manifest};

const CHUNKS_A_STEP: usize = 500;
const VALUES_A_STEP: usize = 50;
const MOST_SAMPLED_CHUNKS: usize = 4;

/// The state of one value's chunks.
#[derive(Debug, Default)]
pub(super) struct Examined {
    pub missing: u64,
    pub is_evictable: bool,
    pub is_recorded: bool,
    pub readers: u64,
    /// Its chunks are in parts, and have not been gathered.
    pub is_spread: bool,
}

impl Database<'_> {
    /// Gives `None` for a key that holds another value by now.
    pub async fn examine(&self, values: &[(Bytes, Manifest)]) -> Result<Vec<Option<Examined>>> {
        let mut all = self.examine_at_home(values).await?;
        for (value, examined) in values.iter().zip(&mut all) {
            let Some(spread) = examined.as_ref().filter(|it| it.is_spread) else { continue };
            let missing = self.missing_in_parts(&value.1, spread.is_evictable).await?;
            if missing > 0 {
                // Parts also go when the value is replaced or gathered.
                let again = self.examine_at_home(std::slice::from_ref(value)).await?.pop().flatten();
                *examined = again.map(|it| if it.is_spread { Examined { missing, ..it } } else { it });
            }
        }
        Ok(all)
    }

    pub async fn stored_bytes(&self, manifest: &Manifest, is_spread: bool) -> Result<u64> {
        let namespace = &self.job.store.namespace;
        let keys =
            if is_spread { namespace.stored_chunks(manifest) } else { namespace.chunks(manifest.tag, manifest.id) };
        Ok(self.ask_chunks(b"STRLEN", keys, manifest.chunks()).await?.into_iter().sum())
    }

    /// About how much the parts of a compressed value hold. MEMORY USAGE makes no chunk look used.
    pub async fn estimate_parts(&self, manifest: &Manifest) -> Result<u64> {
        self.job.rest().await?;
        let (mut keys, chunks) = (self.job.store.namespace.stored_chunks(manifest), manifest.chunks());
        let count = chunks.min(MOST_SAMPLED_CHUNKS);
        let samples = Vec::from_iter((0..count).map(|sample| sample * chunks / count));
        let sizes = self.each(&samples, |wire, &index| wire.command(&[b"MEMORY", b"USAGE", keys.at(index)])).await;
        let (mut stored, mut plain) = (0, 0);
        for (index, size) in samples.into_iter().zip(sizes) {
            let length = manifest.chunk_length(index) as u64;
            stored += natural(&size).unwrap_or(length).min(length);
            plain += length;
        }
        Ok(manifest.length as u64 * stored / plain.max(1))
    }

    /// No script can see them. STRLEN would make those that Redis may evict look used.
    async fn missing_in_parts(&self, manifest: &Manifest, is_evictable: bool) -> Result<u64> {
        let command: &[u8] = if is_evictable { b"EXISTS" } else { b"STRLEN" };
        let answers =
            self.ask_chunks(command, self.job.store.namespace.stored_chunks(manifest), manifest.chunks()).await?;
        let least =
            |index| if is_evictable || manifest.seal.codec.is_some() { 1 } else { manifest.chunk_length(index) };
        Ok(answers.into_iter().enumerate().filter(|&(index, answer)| answer < least(index) as u64).count() as u64)
    }

    async fn ask_chunks(&self, command: &[u8], mut keys: ChunkKeys, count: usize) -> Result<Vec<u64>> {
        let mut answers = Vec::new();
        for batch in Vec::from_iter(0..count).chunks(CHUNKS_A_STEP) {
            self.job.rest().await?;
            for reply in self.each(batch, |wire, &index| wire.command(&[command, keys.at(index)])).await {
                answers.push(of_its_type(reply)?.and_then(|reply| natural(&reply)).unwrap_or(0));
            }
        }
        Ok(answers)
    }

    async fn examine_at_home(&self, values: &[(Bytes, Manifest)]) -> Result<Vec<Option<Examined>>> {
        let mut all: Vec<_> = values.iter().map(|_| Some(Examined::default())).collect();
        let pieces_of = |(at, (_, manifest)): (usize, &(Bytes, Manifest))| {
            let chunks = manifest.chunks();
            (0..chunks).step_by(CHUNKS_A_STEP).map(move |from| (at, from, CHUNKS_A_STEP.min(chunks - from)))
        };
        let mut pieces = values.iter().enumerate().flat_map(pieces_of).peekable();
        while pieces.peek().is_some() {
            let (mut step, mut chunks) = (Vec::new(), 0);
            while chunks < CHUNKS_A_STEP
                && step.len() < VALUES_A_STEP
                && let Some((at, from, count)) = pieces.next()
            {
                let manifest = values[at].1.encode(&self.job.store.namespace);
                step.push((at, manifest, from.to_string(), (from + count).to_string()));
                chunks += count;
            }
            let calls = step.iter().map(|(at, manifest, from, to)| {
                (values[*at].1.tag, [&manifest[..], &values[*at].0, from.as_bytes(), to.as_bytes()])
            });
            self.job.rest().await?;
            for ((at, ..), reply) in step.iter().zip(self.scripts("examine_value", &Vec::from_iter(calls)).await?) {
                all[*at] = all[*at].take().zip(naturals(&reply).ok()).map(|(before, found)| {
                    let [missing, evictable, recorded, readers, spread] = found;
                    let missing = before.missing + missing;
                    let [is_evictable, is_recorded, is_spread] = [evictable, recorded, spread].map(|flag| flag == 1);
                    Examined { missing, is_evictable, is_recorded, readers, is_spread }
                });
            }
        }
        Ok(all)
    }
}
