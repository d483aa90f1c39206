//! The names that libpfm4 has for this CPU's core.

use std::{
    ffi::{CStr, c_char, c_int},
    sync::PoisonError,
};

use libloading::Symbol;

use super::{FOR_PERF, PFM, Pfm};

/// Above `PFM_PMU_MAX`, which grows with each release. A number that is no PMU is refused.
const PMU_NUMBERS: c_int = 4096;
/// `PFM_PMU_TYPE_CORE`
const CORE: c_int = 1;
/// `PFM_ATTR_UMASK`
const UNIT_MASK: c_int = 1;

/// `pfm_pmu_info_t`. In all three structs a size of 0 stands for this, the first, layout.
#[repr(C)]
#[derive(Default)]
struct PmuInfo {
    texts: [*const c_char; 2],
    size: usize,
    number: c_int,
    kind: c_int,
    events: c_int,
    first_event: c_int,
    limits: [c_int; 3],
    /// The lowest bit says that the machine has this PMU.
    flags: u32,
}

/// `pfm_event_info_t`
#[repr(C)]
#[derive(Default)]
struct EventInfo {
    texts: Texts,
    ids: [c_int; 3],
    attributes: c_int,
    rest: [c_int; 2],
}

/// `pfm_event_attr_info_t`
#[repr(C)]
#[derive(Default)]
struct AttributeInfo {
    texts: Texts,
    kind: c_int,
    rest: [c_int; 3],
    default: u64,
}

/// How the last two start.
#[repr(C)]
#[derive(Default)]
struct Texts {
    name: *const c_char,
    description: *const c_char,
    equivalent: *const c_char,
    size: usize,
    code: u64,
}

/// The library's calls that describe events. What they return is owned.
struct InfoFunctions<'a> {
    pmu_info: Symbol<'a, unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int>,
    next_event: Symbol<'a, unsafe extern "C" fn(c_int) -> c_int>,
    event_info: Symbol<'a, unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int>,
    attribute_info:
        Symbol<'a, unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int>,
}

/// A name, and its description.
type Described = (String, String);

impl Texts {
    fn read(&self) -> Described {
        // SAFETY: only the library sets these, to null or to a static text.
        let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
        [self.name, self.description]
            .map(|one| text(one).unwrap_or_default().to_string_lossy().into_owned())
            .into()
    }
}

impl<'a> InfoFunctions<'a> {
    fn of(Pfm { library, .. }: &'a Pfm) -> Option<Self> {
        // SAFETY: the signatures and structs are those of <perfmon/pfmlib.h>.
        unsafe {
            Some(Self {
                pmu_info: library.get("pfm_get_pmu_info").ok()?,
                next_event: library.get("pfm_get_event_next").ok()?,
                event_info: library.get("pfm_get_event_info").ok()?,
                attribute_info: library.get("pfm_get_event_attr_info").ok()?,
            })
        }
    }

    /// The indices of a PMU's events; none unless it is a core's that this machine has.
    fn events_of(&self, number: c_int) -> impl Iterator<Item = c_int> {
        let mut pmu = PmuInfo::default();
        // SAFETY: the library checks the number, and writes only the struct.
        let is_known = unsafe { (self.pmu_info)(number, &raw mut pmu) } == 0;
        let first = (is_known && pmu.kind == CORE && pmu.flags & 1 != 0).then_some(pmu.first_event);
        // SAFETY: the call takes no pointer, and checks the index.
        let next = |&index: &c_int| Some(unsafe { (self.next_event)(index) });
        std::iter::successors(first, next).take_while(|&index| index >= 0)
    }

    /// With the number of its attributes.
    fn event(&self, index: c_int) -> Option<(Described, c_int)> {
        let mut event = EventInfo::default();
        // SAFETY: the library checks the index, and writes only the struct.
        let is_known = unsafe { (self.event_info)(index, FOR_PERF, &raw mut event) } == 0;
        is_known.then(|| (event.texts.read(), event.attributes))
    }

    fn unit_mask(&self, event: c_int, attribute: c_int) -> Option<Described> {
        let mut mask = AttributeInfo::default();
        // SAFETY: the library checks both indices, and writes only the struct.
        let is_known =
            unsafe { (self.attribute_info)(event, attribute, FOR_PERF, &raw mut mask) } == 0;
        (is_known && mask.kind == UNIT_MASK).then(|| mask.texts.read())
    }
}

/// Each event, or each of its unit masks.
pub fn events() -> Vec<Described> {
    let pfm = PFM.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(functions) = pfm.as_ref().and_then(InfoFunctions::of) else { return Vec::new() };
    let mut events = Vec::new();
    for index in (0..PMU_NUMBERS).flat_map(|number| functions.events_of(number)) {
        let Some(((name, description), attributes)) = functions.event(index) else { continue };
        let before = events.len();
        let masks = (0..attributes).filter_map(|attribute| functions.unit_mask(index, attribute));
        events.extend(masks.map(|(mask, description)| (format!("{name}:{mask}"), description)));
        if events.len() == before {
            events.push((name, description));
        }
    }
    events
}
