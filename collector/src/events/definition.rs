//! A vendor's event, as our own tables or the kernel's define it.

/// The terms that a name stands for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// In lower case.
    pub name: String,
    /// The PMU, without an instance's number. `None` is the cores' PMU.
    pub pmu: Option<String>,
    /// Such as `event=0xc0,umask=0x1`.
    pub terms: String,
    pub description: String,
    pub unit: Option<String>,
    pub scale: Option<f64>,
}
