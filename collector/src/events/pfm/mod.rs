//! Vendor-specific event names, resolved by libpfm4, which is loaded when a name needs it.

#[cfg(feature = "cli")]
mod listing;

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    sync::{LazyLock, Mutex, PoisonError},
};

use libloading::Library;
#[cfg(feature = "cli")]
pub use listing::events;
use perf_event_open_sys::bindings::perf_event_attr;

/// `PFM_PLM0 | PFM_PLM3`: the kernel and user mode, unless the name says otherwise.
const ALL_LEVELS: c_int = 0x1 | 0x8;
/// `PFM_OS_PERF_EVENT_EXT`
const FOR_PERF: c_int = 2;
/// `PFM_ERR_NOTFOUND`
const NOT_FOUND: c_int = -4;

/// `pfm_perf_encode_arg_t`
#[repr(C)]
struct Request {
    attr: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    index: c_int,
    cpu: c_int,
    flags: c_int,
    padding: c_int,
}

#[derive(Debug, PartialEq, Eq)]
pub enum EncodeError {
    NotInstalled,
    Unknown,
    /// It is not asked, because its answer is known to differ from perf's.
    DiffersFromPerf,
    /// The library knows the event, and says what is wrong with the rest.
    Malformed(String),
}

struct Pfm {
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut c_void) -> c_int,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
    /// It outlives the pointers above.
    #[cfg_attr(
        not(feature = "cli"),
        expect(dead_code, reason = "only the listing needs more symbols")
    )]
    library: Library,
}

/// Behind a lock, because the library does not say that it is safe to call from two threads.
static PFM: LazyLock<Mutex<Option<Pfm>>> = LazyLock::new(|| Mutex::new(load()));

fn load() -> Option<Pfm> {
    // SAFETY: loading libpfm runs no code that depends on ours, the signatures are those of
    // <perfmon/pfmlib.h>, and the library lives as long as the pointers to its functions.
    unsafe {
        let library = Library::new("libpfm.so.4").ok()?;
        let initialize = *library.get::<unsafe extern "C" fn() -> c_int>("pfm_initialize").ok()?;
        let encode = *library.get("pfm_get_os_event_encoding").ok()?;
        let describe = *library.get("pfm_strerror").ok()?;
        (initialize() == 0).then_some(Pfm { encode, describe, library })
    }
}

pub fn encode(name: &str) -> Result<perf_event_attr, EncodeError> {
    let pfm = PFM.lock().unwrap_or_else(PoisonError::into_inner);
    let pfm = pfm.as_ref().ok_or(EncodeError::NotInstalled)?;
    let name = CString::new(name).map_err(|_| EncodeError::Unknown)?;
    let mut attr =
        perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..Default::default() };
    let mut request = Request {
        attr: &raw mut attr,
        full_name: std::ptr::null_mut(),
        size: size_of::<Request>(),
        index: 0,
        cpu: 0,
        flags: 0,
        padding: 0,
    };
    // SAFETY: the pointers are valid for the call, and both structs carry their sizes.
    match unsafe { (pfm.encode)(name.as_ptr(), ALL_LEVELS, FOR_PERF, (&raw mut request).cast()) } {
        0 => Ok(attr),
        NOT_FOUND => Err(EncodeError::Unknown),
        code => {
            // SAFETY: `pfm_strerror` returns a static string for any code.
            let message = unsafe { CStr::from_ptr((pfm.describe)(code)) };
            Err(EncodeError::Malformed(message.to_string_lossy().into_owned()))
        }
    }
}

/// `config`, `config1` and `config2`.
pub fn configs(attr: &perf_event_attr) -> [u64; 4] {
    [attr.config, attr.config1, attr.config2, 0]
}
