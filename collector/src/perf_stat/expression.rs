//! POSIX basic regular expressions. The C library's are the very ones that perf uses.

use std::ffi::CString;

use crate::{error::Failure, text::escape};

pub struct Expression(Box<libc::regex_t>);

impl Expression {
    pub fn new(text: &[u8]) -> Result<Self, Failure> {
        let refuse = || {
            Failure::usage(format!(
                "--for-each-cgroup: {} is not a basic regular expression",
                escape(text)
            ))
            .with_hint(r"to match a literal [, write \[")
        };
        let text = CString::new(text).map_err(|_| refuse())?;
        // SAFETY: `regcomp` fills the struct, for which zero is a valid start, from a C string.
        unsafe {
            let mut compiled = Box::new(std::mem::zeroed());
            if libc::regcomp(&raw mut *compiled, text.as_ptr(), libc::REG_NOSUB) == 0 {
                Ok(Self(compiled))
            } else {
                Err(refuse())
            }
        }
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let Ok(name) = CString::new(name) else { return false };
        // SAFETY: the expression is compiled, the name is a C string, and no match is asked for.
        unsafe { libc::regexec(&raw const *self.0, name.as_ptr(), 0, std::ptr::null_mut(), 0) == 0 }
    }
}

impl Drop for Expression {
    fn drop(&mut self) {
        // SAFETY: it was compiled, and is not used again.
        unsafe { libc::regfree(&raw mut *self.0) }
    }
}
