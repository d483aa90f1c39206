//! The architectures, and their names in each tool.

use anyhow::{Result, ensure};

use crate::shell::is_installed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86,
    Arm,
}

impl Arch {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm } else { Self::X86 };
    pub const FOREIGN: Self = if cfg!(target_arch = "aarch64") { Self::X86 } else { Self::Arm };

    pub fn debian(self) -> &'static str {
        match self {
            Self::X86 => "amd64",
            Self::Arm => "arm64",
        }
    }

    /// Also rpm's.
    pub fn rust(self) -> &'static str {
        match self {
            Self::X86 => "x86_64",
            Self::Arm => "aarch64",
        }
    }

    pub fn conda(self) -> &'static str {
        match self {
            Self::X86 => "linux-64",
            Self::Arm => "linux-aarch64",
        }
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.rust())
    }

    pub fn cross_compiler(self) -> Result<String> {
        let compiler = format!("{}-linux-gnu-gcc", self.rust());
        ensure!(
            is_installed(&compiler),
            "{compiler} is missing: apt install gcc-{}-linux-gnu libc6-dev-{}-cross",
            self.rust().replace('_', "-"),
            self.debian()
        );
        Ok(compiler)
    }
}
