//! A Redis proxy that splits oversized values into chunks and joins them again.
