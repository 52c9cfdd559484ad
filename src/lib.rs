//! A Redis proxy that splits oversized values into chunks and joins them again.

pub mod glob;
pub mod net;
pub mod settings;
