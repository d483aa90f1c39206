//! What the kubelet and the container runtimes have in common.

use std::collections::HashMap;

use super::Labels;
use crate::error::Result;

/// By container id or pod uid.
pub type Listing = HashMap<String, Labels>;

pub trait Source: Send + 'static {
    /// `None` if nothing has changed. An error becomes a warning.
    fn list(&mut self) -> Result<Option<Listing>>;
}
