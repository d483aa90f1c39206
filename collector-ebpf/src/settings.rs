//! The load-time constants.

pub(crate) use collector_ebpf::setting;

#[inline(always)]
pub fn shape() -> collector_common::Shape {
    collector_common::Shape {
        plain: setting!(shape.plain),
        timed: setting!(shape.timed),
        clock_is_counter: setting!(shape.clock_is_counter),
        switches: setting!(shape.switches),
        crossings: setting!(shape.crossings),
        waits: setting!(shape.waits),
        buckets: setting!(shape.buckets),
        samples: setting!(shape.samples),
    }
}
