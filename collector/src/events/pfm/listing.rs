//! The names that libpfm4 has for this CPU's core.

use std::{
    ffi::{CStr, c_char, c_int},
    sync::PoisonError,
};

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

/// Each event, or each of its unit masks, with its description.
pub fn events() -> Vec<(String, String)> {
    PFM.lock().unwrap_or_else(PoisonError::into_inner).as_ref().and_then(list).unwrap_or_default()
}

fn list(pfm: &Pfm) -> Option<Vec<(String, String)>> {
    let mut events = Vec::new();
    // SAFETY: the signatures and structs are those of <perfmon/pfmlib.h>, and the texts that the
    // library returns are null or static.
    unsafe {
        let pmu_info = pfm
            .library
            .get::<unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int>("pfm_get_pmu_info")
            .ok()?;
        let next_event =
            pfm.library.get::<unsafe extern "C" fn(c_int) -> c_int>("pfm_get_event_next").ok()?;
        let event_info = pfm
            .library
            .get::<unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int>(
                "pfm_get_event_info",
            )
            .ok()?;
        let attribute_info = pfm
            .library
            .get::<unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int>(
                "pfm_get_event_attr_info",
            )
            .ok()?;
        let text = |text: *const c_char| {
            if text.is_null() {
                String::new()
            } else {
                CStr::from_ptr(text).to_string_lossy().into_owned()
            }
        };

        for number in 0..PMU_NUMBERS {
            let mut pmu = PmuInfo::default();
            if pmu_info(number, &raw mut pmu) != 0 || pmu.kind != CORE || pmu.flags & 1 == 0 {
                continue;
            }
            for index in
                std::iter::successors(Some(pmu.first_event), |&index| Some(next_event(index)))
                    .take_while(|&index| index >= 0)
            {
                let mut event = EventInfo::default();
                if event_info(index, FOR_PERF, &raw mut event) != 0 {
                    continue;
                }
                let (name, before) = (text(event.texts.name), events.len());
                for attribute in 0..event.attributes {
                    let mut mask = AttributeInfo::default();
                    if attribute_info(index, attribute, FOR_PERF, &raw mut mask) == 0
                        && mask.kind == UNIT_MASK
                    {
                        events.push((
                            format!("{name}:{}", text(mask.texts.name)),
                            text(mask.texts.description),
                        ));
                    }
                }
                if events.len() == before {
                    events.push((name, text(event.texts.description)));
                }
            }
        }
    }
    Some(events)
}
