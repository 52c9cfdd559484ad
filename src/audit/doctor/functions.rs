//! Function libraries that were loaded round morsel, into which it refuses FCALL.

use super::{Finding, refusal};
use crate::audit::Job;
use crate::resp::frame;
use crate::store::wrap::TWIN;
use crate::text::Key;

const CHECK: &str = "functions";

pub(super) async fn libraries(job: &Job) -> Finding {
    let list = match job.call(&[b"FUNCTION", b"LIST"]).await {
        Ok(list) => list,
        Err(error) if error.to_string().contains("unknown command") => {
            return Finding::fine(CHECK, "none on this server");
        }
        Err(error) => return Finding::unknown(CHECK, refusal("FUNCTION LIST", &error)),
    };
    let is_twin =
        |function| frame::field(function, b"name").and_then(frame::bulk).is_some_and(|it| it.starts_with(TWIN));
    let has_twins = |library| frame::field(library, b"functions").is_some_and(|it| frame::elements(it).any(is_twin));
    let foreign = frame::elements(&list).filter(|library| !has_twins(library));
    let names = foreign.filter_map(|library| frame::bulk(frame::field(library, b"library_name")?));
    let names: Vec<String> = names.map(|name| Key::from(name).to_string()).collect();
    if names.is_empty() {
        return Finding::fine(CHECK, "no library was loaded round morsel");
    }
    let text = format!("morsel refuses FCALL into libraries that were loaded round it: {}", names.join(", "));
    Finding::warning(CHECK, text, "Load each again through morsel: redis-cli -p 6380 -x FUNCTION LOAD REPLACE < FILE")
}
