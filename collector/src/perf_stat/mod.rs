//! `collector stat`.
