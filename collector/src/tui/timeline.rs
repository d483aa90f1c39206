//! Frames by number, from the kernel or from a stored run. The view cannot tell which.

use std::{collections::BTreeMap, ops::Range, rc::Rc, time::SystemTime};

use anyhow::Result;

use super::{
    columns::Columns,
    frame::{Frame, Nodes},
    stored_run::StoredRun,
};
use crate::{model::Report, stored::Gap};

/// Frames beyond these limits are dropped. Those of a stored run are read again when needed.
const MAX_BYTES: usize = 64 << 20;
const MAX_FRAMES: usize = 3600;

#[derive(Default)]
pub struct Timeline {
    pub stored_run: Option<StoredRun>,
    frames: BTreeMap<usize, Rc<Frame>>,
    bytes: usize,
    nodes: Nodes,
    columns: Option<Rc<Columns>>,
}

impl Timeline {
    pub fn of(stored_run: StoredRun) -> Self {
        Self { stored_run: Some(stored_run), ..Self::default() }
    }

    pub fn range(&self) -> Range<usize> {
        let kept = self.frames.first_key_value().zip(self.frames.last_key_value());
        let kept = kept.map_or(0..0, |((&first, _), (&last, _))| first..last + 1);
        self.stored_run.as_ref().map_or(kept, |stored_run| 0..stored_run.run.len())
    }

    /// The gaps in a stored run between this frame and the previous one.
    pub fn gaps_before(&self, index: usize) -> &[Gap] {
        self.stored_run.as_ref().map_or(&[], |stored_run| stored_run.run.gaps_before(index))
    }

    /// Adds a live report.
    pub fn push(&mut self, report: &Report) {
        self.keep(self.range().end, report);
    }

    fn keep(&mut self, index: usize, report: &Report) -> Rc<Frame> {
        let columns = self.columns.take().filter(|columns| columns.are_for(report));
        let columns = self.columns.insert(columns.unwrap_or_else(|| Columns::of(report).into()));
        let frame = Rc::new(Frame::of(report, columns.clone(), &mut self.nodes));
        self.bytes += frame.bytes();
        self.frames.insert(index, frame.clone());
        while self.frames.len() > MAX_FRAMES || (self.bytes > MAX_BYTES && self.frames.len() > 1) {
            let ends = [self.frames.first_key_value(), self.frames.last_key_value()];
            let farthest =
                ends.into_iter().flatten().map(|(&at, _)| at).max_by_key(|at| at.abs_diff(index));
            self.bytes -=
                farthest.and_then(|at| self.frames.remove(&at)).map_or(0, |gone| gone.bytes());
        }
        if index.is_multiple_of(16) {
            self.nodes.prune();
        }
        frame
    }

    pub fn frame(&mut self, index: usize) -> Result<Option<Rc<Frame>>> {
        if let Some(frame) = self.frames.get(&index) {
            return Ok(Some(frame.clone()));
        }
        let stored_run = self.stored_run.as_mut().filter(|stored_run| index < stored_run.run.len());
        let report = stored_run.map(|stored_run| stored_run.report(index)).transpose()?;
        Ok(report.map(|report| self.keep(index, &report)))
    }

    /// Up to `count` frames that end with number `last` and have its columns, the oldest first.
    pub fn up_to(&mut self, last: usize, count: usize) -> Result<Vec<Rc<Frame>>> {
        let wanted = (last + 1).saturating_sub(count)..=last;
        let all: Vec<_> =
            wanted.filter_map(|index| self.frame(index).transpose()).collect::<Result<_>>()?;
        let alike = all.chunk_by(|a, b| Rc::ptr_eq(&a.columns, &b.columns)).next_back();
        Ok(alike.unwrap_or_default().into())
    }

    /// The first frame that ends at or after `time`, or else the last.
    pub fn at(&self, time: SystemTime) -> usize {
        let time_of = |index: &usize| match &self.stored_run {
            Some(stored_run) => stored_run.run.time(*index),
            None => self.frames[index].time,
        };
        let all = self.range();
        all.clone().find(|index| time_of(index) >= time).unwrap_or(all.end.saturating_sub(1))
    }
}
