//! Hashes and sets in small slices. docs/slices.md describes the format, and the work is done in `lua/slices`.
//!
//! A key can be sliced only under a rule that every morsel has had the time to adopt, and there its commands are scripts.

mod gathering;
mod lookup;
mod reader;
mod script;

pub(super) use gathering::Gathering;
pub use gathering::Likeness;
pub use reader::{Members, Source};
pub(super) use script::{entry_code, gathered_code, in_prelude};
