//! `collector top`.
