//! `collector report`.
