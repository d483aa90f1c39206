//! The `bpf` system call.
//!
//! aya's own loader is not used, for three reasons: it parses all of the kernel's BTF, which would
//! be most of our start-up time and peak memory; it cuts a perf event array down to one entry for
//! each CPU; and it cannot size a map's values at run time.

use std::{
    ffi::{CStr, CString, c_char},
    io,
    os::{
        fd::{AsFd, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd},
        unix::ffi::OsStrExt as _,
    },
    path::Path,
};

use aya_obj::generated::{
    BPF_F_TEST_RUN_ON_CPU, bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_map_type,
    bpf_prog_type,
};

use super::btf::key_and_value_types;
use crate::host::cpus::Cpu;

fn zeroed_attr() -> bpf_attr {
    // SAFETY: a union of integers, for which zero is valid, and which the kernel wants zeroed.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// Every pointer in `attr` must be valid for what `command` reads and writes through it.
unsafe fn call(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i32> {
    // The verifier gives up with EAGAIN when a signal arrives.
    for _ in 0..100 {
        // SAFETY: guaranteed by the caller.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attr, size_of::<bpf_attr>())
        };
        if result >= 0 {
            return Ok(result as i32);
        }
        let error = io::Error::last_os_error();
        if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN)) {
            return Err(error);
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// # Safety
///
/// As for [`call`], and `command` must return a new descriptor.
unsafe fn create(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: guaranteed by the caller.
    unsafe { call(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn kernel_name(name: &str) -> [c_char; 16] {
    let mut bytes = [0; 16];
    for (to, from) in bytes[..15].iter_mut().zip(name.bytes()) {
        *to = from as c_char;
    }
    bytes
}

/// Keeps a map, a program or a link alive under a name on bpffs.
pub fn pin(object: impl AsFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    attr.__bindgen_anon_4.bpf_fd = object.as_fd().as_raw_fd() as u32;
    // SAFETY: the path ends in NUL.
    unsafe { call(bpf_cmd::BPF_OBJ_PIN, &mut attr) }.map(drop)
}

pub fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    // SAFETY: the path ends in NUL.
    unsafe { create(bpf_cmd::BPF_OBJ_GET, &mut attr) }
}

fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = zeroed_attr();
    attr.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attr.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: the pointer goes with its length.
    unsafe { create(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

/// A number from the fdinfo of a map or a program, such as `memlock` or `run_time_ns`.
pub fn fdinfo_number(object: impl AsFd, key: &str) -> Option<u64> {
    let file = format!("/proc/self/fdinfo/{}", object.as_fd().as_raw_fd());
    crate::host::read_field(&file, key)?.parse().ok()
}

#[derive(Clone, Copy, Debug)]
pub struct MapShape {
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    pub flags: u32,
}

#[derive(Debug)]
pub struct Map {
    fd: OwnedFd,
    pub shape: MapShape,
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<Map> for OwnedFd {
    fn from(map: Map) -> Self {
        map.fd
    }
}

impl Map {
    pub fn create(name: &str, shape: MapShape) -> io::Result<Self> {
        let mut attr = zeroed_attr();
        attr.__bindgen_anon_1.map_type = shape.kind;
        attr.__bindgen_anon_1.key_size = shape.key_size;
        attr.__bindgen_anon_1.value_size = shape.value_size;
        attr.__bindgen_anon_1.max_entries = shape.entries;
        attr.__bindgen_anon_1.map_flags = shape.flags;
        attr.__bindgen_anon_1.map_name = kernel_name(name);
        let needs_types = shape.kind == bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE as u32;
        let types =
            needs_types.then(|| load_btf(&key_and_value_types(shape.value_size))).transpose()?;
        if let Some(types) = &types {
            attr.__bindgen_anon_1.btf_fd = types.as_raw_fd() as u32;
            attr.__bindgen_anon_1.btf_key_type_id = 1;
            attr.__bindgen_anon_1.btf_value_type_id = 2;
        }
        // SAFETY: no pointers.
        Ok(Self { fd: unsafe { create(bpf_cmd::BPF_MAP_CREATE, &mut attr) }?, shape })
    }

    /// `None` unless it has this shape, which the calls below rely on.
    pub fn adopt(fd: OwnedFd, shape: MapShape) -> Option<Self> {
        let actual = ["map_type", "key_size", "value_size", "max_entries"]
            .map(|key| fdinfo_number(&fd, key));
        let expected = [shape.kind, shape.key_size, shape.value_size, shape.entries];
        (actual == expected.map(|number| Some(number.into()))).then_some(Self { fd, shape })
    }

    fn attr(&self) -> bpf_attr {
        let mut attr = zeroed_attr();
        attr.__bindgen_anon_2.map_fd = self.fd.as_raw_fd() as u32;
        attr
    }

    /// Sets an element of an array.
    pub fn set(&self, index: u32, value: &[u8]) -> io::Result<()> {
        if (self.shape.key_size, self.shape.value_size as usize) != (4, value.len()) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut attr = self.attr();
        attr.__bindgen_anon_2.key = &raw const index as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
        // SAFETY: the key and the value have the map's sizes.
        unsafe { call(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    /// Takes a counter out of a perf event array, if there is one.
    pub fn vacate(&self, index: u32) -> io::Result<()> {
        if self.shape.key_size != 4 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut attr = self.attr();
        attr.__bindgen_anon_2.key = &raw const index as u64;
        // SAFETY: the key has the map's size.
        match unsafe { call(bpf_cmd::BPF_MAP_DELETE_ELEM, &mut attr) } {
            Err(error) if error.raw_os_error() != Some(libc::ENOENT) => Err(error),
            _ => Ok(()),
        }
    }

    /// Forbids further writes, which lets the verifier treat the content as constants.
    pub fn freeze(&self) -> io::Result<()> {
        // SAFETY: no pointers.
        unsafe { call(bpf_cmd::BPF_MAP_FREEZE, &mut self.attr()) }.map(drop)
    }

    /// Reads a hash map whose keys and values are words, in batches.
    pub fn read_all(
        &self,
        and_delete: bool,
        mut visit: impl FnMut(&[u64], &[u64]),
    ) -> io::Result<()> {
        const BATCH: usize = 1024;
        let key_words = self.shape.key_size.div_ceil(8) as usize;
        let value_words = self.shape.value_size.div_ceil(8) as usize;
        let mut keys = vec![0u64; BATCH * key_words];
        let mut values = vec![0u64; BATCH * value_words];
        let command = if and_delete {
            bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_BATCH
        } else {
            bpf_cmd::BPF_MAP_LOOKUP_BATCH
        };
        let mut bucket = 0u64;
        loop {
            let mut attr = zeroed_attr();
            attr.batch.map_fd = self.fd.as_raw_fd() as u32;
            attr.batch.in_batch = &raw mut bucket as u64;
            attr.batch.out_batch = &raw mut bucket as u64;
            attr.batch.keys = keys.as_mut_ptr() as u64;
            attr.batch.values = values.as_mut_ptr() as u64;
            attr.batch.count = BATCH as u32;
            // SAFETY: the buffers hold `count` elements, and a hash map's cursor is 4 bytes.
            let is_last = match unsafe { call(command, &mut attr) } {
                Ok(_) => false,
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => true,
                Err(error) => return Err(error),
            };
            // SAFETY: the member that was written above.
            let count = unsafe { attr.batch.count } as usize;
            for (key, value) in keys.chunks(key_words).zip(values.chunks(value_words)).take(count) {
                visit(key, value);
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ProgramKind {
    RawTracepoint,
    TraceEvent,
    /// Runs when a sampling event overflows.
    #[cfg(feature = "profile")]
    Overflow,
    /// A tracepoint with typed arguments, by the BTF id of its `btf_trace_*` type.
    TypedTracepoint(u32),
}

#[derive(Debug)]
pub struct Program(OwnedFd);

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Program {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl Program {
    /// If `log` is not empty, the verifier writes its reasoning there.
    pub fn load(
        name: &str,
        kind: ProgramKind,
        code: &[bpf_insn],
        license: &CStr,
        log: &mut [u8],
    ) -> io::Result<Self> {
        let mut attr = zeroed_attr();
        attr.__bindgen_anon_3.prog_type = match kind {
            ProgramKind::RawTracepoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
            ProgramKind::TraceEvent => bpf_prog_type::BPF_PROG_TYPE_TRACEPOINT,
            #[cfg(feature = "profile")]
            ProgramKind::Overflow => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
            ProgramKind::TypedTracepoint(id) => {
                attr.__bindgen_anon_3.expected_attach_type =
                    bpf_attach_type::BPF_TRACE_RAW_TP as u32;
                attr.__bindgen_anon_3.attach_btf_id = id;
                bpf_prog_type::BPF_PROG_TYPE_TRACING
            }
        } as u32;
        attr.__bindgen_anon_3.prog_name = kernel_name(name);
        attr.__bindgen_anon_3.insns = code.as_ptr() as u64;
        attr.__bindgen_anon_3.insn_cnt = code.len() as u32;
        attr.__bindgen_anon_3.license = license.as_ptr() as u64;
        if !log.is_empty() {
            attr.__bindgen_anon_3.log_level = 1;
            attr.__bindgen_anon_3.log_buf = log.as_mut_ptr() as u64;
            attr.__bindgen_anon_3.log_size = log.len() as u32;
        }
        // SAFETY: each pointer goes with the length of its slice, and the licence ends in NUL.
        unsafe { create(bpf_cmd::BPF_PROG_LOAD, &mut attr) }.map(Self)
    }

    /// Attaches until the descriptor is closed. A typed program knows its tracepoint already.
    pub fn attach(&self, tracepoint: Option<&CStr>) -> io::Result<OwnedFd> {
        let mut attr = zeroed_attr();
        attr.raw_tracepoint.prog_fd = self.0.as_raw_fd() as u32;
        attr.raw_tracepoint.name = tracepoint.map_or(0, |name| name.as_ptr() as u64);
        // SAFETY: the name is null or ends in NUL.
        unsafe { create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
    }

    /// Runs a raw tracepoint program once on `cpu`. `None` if that CPU is offline.
    pub fn run_on(&self, cpu: Cpu, arguments: &[u64]) -> io::Result<Option<u32>> {
        let mut attr = zeroed_attr();
        attr.test.prog_fd = self.0.as_raw_fd() as u32;
        attr.test.ctx_in = arguments.as_ptr() as u64;
        attr.test.ctx_size_in = size_of_val(arguments) as u32;
        attr.test.flags = BPF_F_TEST_RUN_ON_CPU;
        attr.test.cpu = cpu.0;
        // SAFETY: the pointer goes with its length, and `test` is the member that was written.
        match unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attr).map(|_| attr.test.retval) } {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Runs a raw tracepoint program once, with the caller as its current task, and returns its
    /// result.
    pub fn run_here(&self) -> io::Result<u32> {
        let mut attr = zeroed_attr();
        attr.test.prog_fd = self.0.as_raw_fd() as u32;
        // SAFETY: no pointers, and `test` is the member that was written.
        unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attr).map(|_| attr.test.retval) }
    }

    /// The number by which `bpftool` knows the program.
    pub fn id(&self) -> Option<u32> {
        fdinfo_number(self, "prog_id")?.try_into().ok()
    }
}
