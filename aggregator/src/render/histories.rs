//! Each group's recent collective calls, side by side.

use serde::Serialize;

use super::page::Page;
use crate::report::Report;

#[derive(Serialize)]
pub struct JsonHistories {}

pub fn json(_report: &Report) -> Vec<JsonHistories> {
    Vec::new()
}

pub fn write(_page: &mut Page, _report: &Report) {}
