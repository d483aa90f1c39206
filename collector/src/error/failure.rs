//! The crate's own error: what failed, why, and how to fix it, each as a field.

use std::{fmt, io};

use super::public::{Error, resource_hint};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Decides the exit code, and the variant of the public [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Event,
    Cgroup,
    /// Any other mistake in the options, or in a file that they name.
    Usage,
    Permission,
    Unsupported,
    /// What an earlier daemon left in the kernel cannot be taken over.
    StateMismatch,
    Other,
}

/// Displayed as `what: cause; hint`, followed by any lines of detail.
#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    what: String,
    cause: Option<Box<Cause>>,
    hint: Option<String>,
    /// Such as the place of a syntax error, or the end of the verifier's log.
    detail: Option<String>,
}

/// Why something failed: a plain reason, a system error, or another failure.
#[derive(Debug, Default)]
pub struct Cause {
    text: String,
    /// It is more specific than the outer failure's hint, and replaces it.
    hint: Option<String>,
    detail: Option<String>,
    os_error: Option<io::Error>,
}

impl Failure {
    pub fn of_kind(kind: FailureKind, what: impl fmt::Display) -> Self {
        Self { kind, what: what.to_string(), cause: None, hint: None, detail: None }
    }

    pub fn new(what: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::Other, what)
    }

    pub fn usage(what: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::Usage, what)
    }

    pub fn event(what: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::Event, what)
    }

    pub fn cgroup(what: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::Cgroup, what)
    }

    pub fn permission(what: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::Permission, what)
    }

    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::Unsupported, what)
    }

    pub fn state_mismatch(reason: impl fmt::Display) -> Self {
        Self::of_kind(FailureKind::StateMismatch, reason)
    }

    /// A failed system call. `action` completes "cannot ...".
    pub fn system(action: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        Self::new(format_args!("cannot {action}")).with_cause(cause.into())
    }

    /// An error on a path that the user gave, with the usual hint for that error.
    pub fn of_path(error: io::Error) -> Self {
        let hint = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Some("check the path"),
            io::ErrorKind::IsADirectory => Some("name a file"),
            io::ErrorKind::PermissionDenied => Some("check its permissions, or use sudo"),
            _ => None,
        };
        Self { hint: hint.map(String::from), ..Self::new("").with_cause(error) }
    }

    pub fn with_cause(self, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(Box::new(cause.into())), ..self }
    }

    /// The cause's own hint, if it has one, is shown instead.
    pub fn with_hint(self, hint: impl fmt::Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn with_detail<'a>(self, lines: impl IntoIterator<Item = &'a str>) -> Self {
        let detail = lines.into_iter().map(|line| format!("\n    {line}")).collect();
        Self { detail: Some(detail), ..self }
    }

    /// Puts a place, such as `FILE:LINE`, in front. The kind stays.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::of_kind(self.kind, place).with_cause(self)
    }

    /// What failed and why, without the hint.
    pub fn summary(&self) -> String {
        match &self.cause {
            None => self.what.clone(),
            Some(cause) if self.what.is_empty() => cause.text.clone(),
            Some(cause) => format!("{}: {}", self.what, cause.text),
        }
    }

    pub fn hint(&self) -> Option<&str> {
        let of_cause = self.cause.as_ref().and_then(|cause| cause.hint.as_deref());
        of_cause.or(self.hint.as_deref())
    }

    pub fn detail(&self) -> Option<&str> {
        let of_cause = self.cause.as_ref().and_then(|cause| cause.detail.as_deref());
        self.detail.as_deref().or(of_cause)
    }

    /// Whether the request was wrong, rather than the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self.kind, FailureKind::Event | FailureKind::Cgroup | FailureKind::Usage)
    }

    /// The fields of a command's error, with any context that was added on its way up.
    #[cfg(feature = "cli")]
    pub fn of_any(error: anyhow::Error) -> Self {
        let chain: Vec<String> = error.chain().map(ToString::to_string).collect();
        let root = (error.downcast::<Self>())
            .or_else(|error| error.downcast::<Error>().map(Self::from))
            .or_else(|error| error.downcast::<io::Error>().map(Self::of_path));
        match (root, chain.split_last()) {
            (Ok(root), Some((_, [])) | None) => root,
            (Ok(root), Some((_, context))) => root.within(context.join(": ")),
            (Err(_), _) => Self::new(chain.join(": ")),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        if let Some(hint) = self.hint() {
            write!(f, "; {hint}")?;
        }
        f.write_str(self.detail().unwrap_or_default())
    }
}

impl std::error::Error for Failure {}

impl From<String> for Cause {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Failure>() {
            Ok(failure) => failure.into(),
            Err(error) => Self {
                text: error.to_string(),
                hint: resource_hint(&error).map(String::from),
                detail: None,
                os_error: Some(error),
            },
        }
    }
}

impl From<Failure> for Cause {
    fn from(failure: Failure) -> Self {
        Self {
            text: failure.summary(),
            hint: failure.hint().map(String::from),
            detail: failure.detail().map(String::from),
            os_error: failure.cause.and_then(|cause| cause.os_error),
        }
    }
}

#[cfg(feature = "cli")]
impl From<anyhow::Error> for Cause {
    fn from(error: anyhow::Error) -> Self {
        Failure::of_any(error).into()
    }
}

/// For an implementation of `Read` or `Write`. The fields survive the round trip.
impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let os_error = failure.cause.as_ref().and_then(|cause| cause.os_error.as_ref());
        Self::new(os_error.map_or(io::ErrorKind::Other, Self::kind), failure)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let message = failure.to_string();
        match failure.kind {
            FailureKind::Event => Self::Event(message),
            FailureKind::Cgroup => Self::Cgroup(message),
            FailureKind::Usage => Self::Setting(message),
            FailureKind::Permission => Self::Permission(message),
            FailureKind::Unsupported | FailureKind::StateMismatch => Self::Unsupported(message),
            // `Error::System` writes the "cannot" itself.
            FailureKind::Other => match failure.cause.and_then(|cause| cause.os_error) {
                Some(cause) => {
                    Self::System { action: failure.what.replacen("cannot ", "", 1), cause }
                }
                None => Self::Unsupported(message),
            },
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Event(message) => Self::event(message),
            Error::Cgroup(message) => Self::cgroup(message),
            Error::Setting(message) => Self::usage(message),
            Error::Permission(message) => Self::permission(message),
            Error::Unsupported(message) => Self::unsupported(message),
            Error::System { action, cause } => Self::system(action, cause),
        }
    }
}

/// Turns a failed system call into a [`Failure`] that says what the call was for.
pub trait During<T> {
    fn during(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Failure::system(action, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn os_error(code: i32) -> io::Error {
        io::Error::from_raw_os_error(code)
    }

    #[test]
    fn a_semicolon_in_a_users_name_is_not_taken_for_a_hint() {
        let failure = Failure::system("open a; b", os_error(libc::EROFS)).with_hint("remount it");
        assert_eq!(failure.summary(), "cannot open a; b: Read-only file system (os error 30)");
        assert_eq!(failure.hint(), Some("remount it"));
    }

    #[test]
    fn the_most_specific_hint_is_shown_once() {
        let inner = Failure::system("write", os_error(libc::EMFILE)).with_hint("inner");
        let outer = Failure::new("cannot start").with_cause(inner).with_hint("outer");
        assert_eq!(
            outer.to_string(),
            "cannot start: cannot write: Too many open files (os error 24); \
             raise the limit on open files (ulimit -n)"
        );
    }

    #[test]
    fn the_public_error_has_the_same_text_and_keeps_the_system_error() {
        let failure = Failure::system("read the tree", os_error(libc::ENOMEM));
        let text = failure.to_string();
        let error = Error::from(failure);
        assert_eq!(error.to_string(), text);
        assert!(
            matches!(error, Error::System { cause, .. } if cause.raw_os_error() == Some(libc::ENOMEM))
        );
    }

    #[cfg(feature = "cli")]
    #[test]
    fn fields_survive_context_and_a_trip_through_an_io_error() {
        let failure = Failure::cgroup("no such cgroup").with_hint("use a glob");
        let failure = Failure::of_any(anyhow::Error::new(failure).context("c.toml:3"));
        assert_eq!(failure.kind, FailureKind::Cgroup);
        assert_eq!(failure.to_string(), "c.toml:3: no such cgroup; use a glob");

        let error = io::Error::from(Failure::system("write", os_error(libc::EPIPE)).with_hint("h"));
        assert_eq!(error.kind(), io::ErrorKind::BrokenPipe);
        let failure = Failure::of_any(anyhow::Error::new(error).context("out"));
        assert_eq!(failure.summary(), "out: cannot write: Broken pipe (os error 32)");
        assert_eq!(failure.hint(), Some("h"));
    }
}
