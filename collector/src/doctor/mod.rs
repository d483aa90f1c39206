//! `collector doctor`.
