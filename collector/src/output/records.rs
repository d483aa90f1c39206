//! The row of CSV and JSON Lines.
//!
//! A report can have hundreds of thousands of rows, most of them for cgroups that did not run. So a
//! row is copied together from its cgroup's half and its event's half, and the event's half of a
//! cgroup that did not run is made once.

use std::{
    io::{self, Write as _},
    marker::PhantomData,
};

use super::{
    fields::{
        ERROR, FIELDS, FORMULA, OptionalFields, RUN, error, formulas, metric_status, run_number,
        scaled, timestamp,
    },
    line_buffer::LineBuffer,
    wait_fields::{WAIT_HISTOGRAM, WAITED_BEHIND, WaitCells},
};
use crate::{
    events::Event,
    model::{Count, Report},
};

const CGROUP: usize = 3;
const EVENT: usize = 6;

pub trait Dialect {
    const NULL: &[u8];
    const END: &[u8];
    fn header(out: &mut Vec<u8>, labels: &[String]);
    /// What comes before the field of this name.
    fn begin_field(out: &mut Vec<u8>, field: &str, is_first: bool);
    /// Names hold no control characters: those are `%XX` by now.
    fn text(out: &mut Vec<u8>, text: &str);
}

pub struct Csv;

impl Dialect for Csv {
    const NULL: &[u8] = b"";
    const END: &[u8] = b"\n";

    fn header(out: &mut Vec<u8>, labels: &[String]) {
        let names: Vec<_> = FIELDS.into_iter().chain(labels.iter().map(String::as_str)).collect();
        out.extend_from_slice(names.join(",").as_bytes());
        out.push(b'\n');
    }

    fn begin_field(out: &mut Vec<u8>, _: &str, is_first: bool) {
        if !is_first {
            out.push(b',');
        }
    }

    fn text(out: &mut Vec<u8>, text: &str) {
        // Some spreadsheets split at a semicolon or a space, and what follows could be a formula.
        if text.bytes().fold(false, |any, byte| any | matches!(byte, b',' | b'"' | b';' | b' ')) {
            quoted(out, text, |byte| (byte == b'"').then_some(b'"'));
        } else {
            out.extend_from_slice(text.as_bytes());
        }
    }
}

pub struct Json;

impl Dialect for Json {
    const NULL: &[u8] = b"null";
    const END: &[u8] = b"}\n";

    fn header(_: &mut Vec<u8>, _: &[String]) {}

    fn begin_field(out: &mut Vec<u8>, field: &str, is_first: bool) {
        out.extend_from_slice(if is_first { b"{\"" } else { b",\"" });
        out.extend_from_slice(field.as_bytes());
        out.extend_from_slice(b"\":");
    }

    fn text(out: &mut Vec<u8>, text: &str) {
        quote(out, text);
    }
}

/// One cell, for text that holds no control character.
pub fn csv_text(text: &str) -> String {
    let mut cell = Vec::new();
    Csv::text(&mut cell, text);
    String::from_utf8_lossy(&cell).into()
}

/// As JSON and Prometheus want it, for text that holds no control character.
pub fn quote(out: &mut Vec<u8>, text: &str) {
    quoted(out, text, |byte| matches!(byte, b'"' | b'\\').then_some(b'\\'));
}

fn quoted(out: &mut Vec<u8>, text: &str, escape: impl Fn(u8) -> Option<u8>) {
    out.push(b'"');
    // A fold, unlike `any`, is compiled to look at many bytes at once.
    if text.bytes().fold(false, |any, byte| any | escape(byte).is_some()) {
        out.extend(text.bytes().flat_map(|byte| escape(byte).into_iter().chain([byte])));
    } else {
        out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
}

/// Appends fields in the order of `FIELDS`.
struct Fields<'a, D> {
    out: &'a mut Vec<u8>,
    next: usize,
    dialect: PhantomData<D>,
}

impl<'a, D: Dialect> Fields<'a, D> {
    fn from(next: usize, out: &'a mut Vec<u8>) -> Self {
        Self { out, next, dialect: PhantomData }
    }

    fn field<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) -> &mut Self {
        D::begin_field(self.out, FIELDS[self.next], self.next == 0);
        self.next += 1;
        match value {
            Some(value) => write(self.out, value),
            None => self.out.extend_from_slice(D::NULL),
        }
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.field(Some(text), D::text)
    }

    fn text_or_null(&mut self, text: &str) -> &mut Self {
        self.field(Some(text).filter(|text| !text.is_empty()), D::text)
    }

    fn integer(&mut self, number: impl Into<Option<u64>>) -> &mut Self {
        self.field(number.into(), |out, number| {
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
        })
    }

    fn float(&mut self, number: Option<f64>) -> &mut Self {
        // `Debug` keeps the `.0` by which a reader knows a float. A `Vec` takes any write.
        self.field(number.filter(|number| number.is_finite()), |out, number| {
            _ = write!(out, "{number:?}")
        })
    }
}

fn event_half<D: Dialect>(out: &mut Vec<u8>, event: &Event, count: &Count) {
    let mut fields = Fields::<D>::from(EVENT, out);
    fields
        .text(&event.name)
        .integer(count.value)
        .integer(count.self_value)
        .float(scaled(event, count))
        .text(&event.unit);
    fields
        .integer(count.count)
        .integer(count.enabled_ns)
        .integer(count.running_ns)
        .text(count.status.as_str());
}

fn integer_field<D: Dialect>(out: &mut Vec<u8>, name: &str, number: Option<u64>) {
    D::begin_field(out, name, false);
    match number {
        Some(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        None => out.extend_from_slice(D::NULL),
    }
}

fn end_row<D: Dialect>(
    out: &mut Vec<u8>,
    optional: OptionalFields,
    error: Option<u64>,
    waits: Option<[String; 2]>,
    formula: Option<String>,
) {
    if optional.error {
        integer_field::<D>(out, ERROR, error);
    }
    let mut text_field = |name, text: Option<&String>| {
        D::begin_field(out, name, false);
        match text {
            Some(text) => D::text(out, text),
            None => out.extend_from_slice(D::NULL),
        }
    };
    if optional.waits {
        text_field(WAITED_BEHIND, waits.as_ref().map(|[behind, _]| behind));
        text_field(WAIT_HISTOGRAM, waits.as_ref().map(|[_, histogram]| histogram));
    }
    if optional.formula {
        text_field(FORMULA, formula.as_ref());
    }
    out.extend_from_slice(D::END);
}

pub fn write<D: Dialect>(
    lines: &mut LineBuffer<'_>,
    report: &Report,
    host: &str,
    is_first: bool,
    optional: OptionalFields,
) -> io::Result<()> {
    if is_first {
        let mut further = report.label_names().to_vec();
        further.extend(optional.names());
        D::header(lines.buffer, &further);
    }
    let mut formulas = formulas(report);
    let mut wait_cells = WaitCells::of(report);
    let time = timestamp(report, 9);
    let events = report.events().events();
    let at_rest = events.iter().zip(report.counts_at_rest()).map(|(event, count)| {
        let mut half = Vec::new();
        event_half::<D>(&mut half, event, count);
        half
    });
    let at_rest: Vec<_> = at_rest.collect();

    let mut cgroup_half = Vec::new();
    // The fields before the cgroup are reused while the duration stays the same. This holds that
    // duration, and the length of those fields.
    let mut prefix = None;
    let mut labels = Vec::new();
    for row in report.rows() {
        labels.clear();
        for name in report.label_names() {
            D::begin_field(&mut labels, name, false);
            match row.labels().and_then(|labels| labels.get(name)) {
                Some(value) => D::text(&mut labels, value),
                None => labels.extend_from_slice(D::NULL),
            }
        }
        if optional.run {
            integer_field::<D>(&mut labels, RUN, run_number(report));
        }
        let duration = row.duration().as_nanos() as u64;
        match prefix {
            Some((same, length)) if same == duration => cgroup_half.truncate(length),
            _ => {
                cgroup_half.clear();
                Fields::<D>::from(0, &mut cgroup_half)
                    .text(&time)
                    .integer(duration)
                    .text_or_null(host);
                prefix = Some((duration, cgroup_half.len()));
            }
        }
        Fields::<D>::from(CGROUP, &mut cgroup_half)
            .text_or_null(row.cgroup())
            .integer(row.pid().map(u64::from))
            .integer(row.cpu().map(|cpu| cpu.0.into()));

        let is_host = row.is_host();
        for (index, (event, count)) in events.iter().zip(row.counts()).enumerate() {
            if event.is_package_wide() != is_host {
                continue;
            }
            lines.buffer.extend_from_slice(&cgroup_half);
            if row.is_at_rest() {
                lines.buffer.extend_from_slice(&at_rest[index]);
            } else {
                event_half::<D>(lines.buffer, event, count);
            }
            lines.buffer.extend_from_slice(&labels);
            end_row::<D>(lines.buffer, optional, error(count), wait_cells.take(row, index), None);
        }
        for (metric, formula) in report.events().metrics().iter().zip(&mut formulas) {
            if !row.has_metric(metric) {
                continue;
            }
            lines.buffer.extend_from_slice(&cgroup_half);
            let mut fields = Fields::<D>::from(EVENT, lines.buffer);
            fields
                .text(&metric.name)
                .integer(None)
                .integer(None)
                .float(row.figure(metric))
                .text(metric.unit);
            fields.integer(None).integer(None).integer(None).text(metric_status(row, metric));
            lines.buffer.extend_from_slice(&labels);
            end_row::<D>(lines.buffer, optional, None, None, formula.take());
        }
        lines.flush_if_full()?;
    }
    Ok(())
}
