//! Where rows come from.

use crate::host::machine::Machine;

/// The machine that rows were counted on, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
}

impl Origin {
    pub fn here() -> Self {
        let Machine { kernel, cpu_model, .. } = Machine::this();
        Self { kernel: Some(kernel), cpu_model: Some(cpu_model) }
    }
}
