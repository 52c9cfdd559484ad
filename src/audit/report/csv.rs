//! The report for a spreadsheet: one row for each big key, then one for each chunked value.

use std::io;

use super::Report;

const HEADER: [&str; 10] =
    ["db", "key", "type", "stored", "elements", "bytes", "ttl_ms", "severity", "expiry_stalls", "advice"];

impl Report {
    pub fn write_csv(&self, mut out: impl io::Write) -> io::Result<()> {
        // In memory first, because the crate would hide the kind of an I/O error.
        let mut rows = ::csv::Writer::from_writer(Vec::new());
        rows.write_record(HEADER)?;
        for big in &self.big_keys {
            let it = &big.facts;
            let verdict = (big.severity, big.expiry_stalls, &big.advice);
            rows.serialize((it.db, &it.key, &it.kind, "native", it.elements, it.bytes, it.ttl_ms, verdict))?;
        }
        for it in &self.chunked.values {
            let stored = if it.elements.is_some() { "sliced" } else { "chunked" };
            rows.serialize((it.db, &it.key, &it.kind, stored, it.elements, it.bytes, it.ttl_ms, ("", false, "")))?;
        }
        out.write_all(&rows.into_inner().map_err(|error| error.into_error())?)
    }
}
