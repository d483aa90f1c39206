//! The list of events as a table, and as JSON Lines.

use serde_json::json;

use super::search::AvailableEvent;
use crate::{
    output::layout::{ColumnLayout, TableLayout},
    text::{escape_os, escape_prose},
};

pub fn table(events: &[AvailableEvent]) -> String {
    let mut rows = Vec::new();
    for AvailableEvent { listed, unsupported, .. } in events {
        let mut row = vec![escape_os(&listed.name), listed.origin.as_str().into()];
        let mut meaning = escape_prose(&listed.meaning);
        if let Some(reason) = unsupported {
            meaning += &format!("; not supported: {}", escape_prose(reason));
        }
        let meaning = meaning.trim_end();
        if !meaning.is_empty() {
            row.push(meaning.into());
        }
        rows.push(row);
    }
    let kind = ColumnLayout::LEFT.fixed_width("tracepoint".len());
    TableLayout::new([ColumnLayout::LEFT, kind, ColumnLayout::LEFT]).render(&rows)
}

pub fn json_lines(events: &[AvailableEvent]) -> String {
    let mut text = String::new();
    for AvailableEvent { listed, encodings, unsupported } in events {
        let encodings: Vec<_> = encodings
            .iter()
            .map(|one| json!({"pmu": one.pmu, "type": one.kind, "config": one.configs}))
            .collect();
        let mut object = json!({
            "event": escape_os(&listed.name),
            "kind": listed.origin.as_str(),
            "meaning": escape_prose(&listed.meaning),
            "encodings": encodings,
        });
        if let Some(reason) = unsupported {
            object["not_supported"] = escape_prose(reason).into();
        }
        text.push_str(&object.to_string());
        text.push('\n');
    }
    text
}
