//! Hashes and sets in small slices. docs/slices.md describes the format, and the work is done in `lua/slices`.
//!
//! A key can be sliced only under a rule that every morsel has had the time to adopt, and there its commands are scripts.

mod lookup;
mod reader;
mod script;

pub use reader::{Members, Source};
pub(super) use script::{entry_code, in_prelude};
