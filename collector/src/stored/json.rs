//! JSON Lines.

use std::{borrow::Cow, fmt};

use anyhow::Result;
use serde::{
    Deserialize, Deserializer as _,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use super::{
    table::{Cell, check_labels, is_further_field},
    text::{Dialect, Lines},
};
use crate::{error::Failure, output::FIELDS};

#[derive(Default)]
pub struct Json {
    /// Every label that any row has had.
    labels: Vec<String>,
    values: Vec<Value>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for &mut Json {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.values.clear();
        self.values.resize(FIELDS.len() + self.labels.len(), Value::Null);
        while let Some(Key(key)) = map.next_key()? {
            let names = || FIELDS.into_iter().chain(self.labels.iter().map(String::as_str));
            let index = names().position(|name| name == key);
            match index {
                Some(index) => self.values[index] = map.next_value()?,
                None if is_further_field(&key) && check_labels(self.labels.len()).is_ok() => {
                    self.values.push(map.next_value()?);
                    self.labels.push(key.into());
                }
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

impl Dialect for Json {
    fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        if !lines.advance()? {
            return Ok(false);
        }
        let mut parser = serde_json::Deserializer::from_slice(&lines.line);
        parser.deserialize_map(&mut *self).and_then(|()| parser.end()).map_err(|error| {
            let column = error.column();
            Failure::new(format!("column {column}: it is not one whole JSON object in UTF-8"))
                .with_hint("give JSON Lines, with one row per line")
        })?;
        check_labels(self.labels.len()).map(|()| true)
    }

    fn cell(&self, field: usize) -> Cell<'_> {
        match &self.values[field] {
            Value::Null => Cell::Null,
            Value::String(text) => Cell::Text(text.as_bytes()),
            Value::Number(number) => number
                .as_i128()
                .map(Cell::Integer)
                .or(number.as_f64().map(Cell::Float))
                .unwrap_or(Cell::Null),
            _ => Cell::Text(b"(neither text nor a number)"),
        }
    }

    fn labels(&self) -> &[String] {
        &self.labels
    }
}
