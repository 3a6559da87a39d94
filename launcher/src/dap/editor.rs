//! How the editor counts lines and names files.

use std::collections::HashMap;
use std::path::{self, Path};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use whyhang_model::SourceLine;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// From the arguments of `initialize`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Editor {
    lines_start_at1: Option<bool>,
    columns_start_at1: Option<bool>,
    path_format: Option<String>,
    /// The editor's path for each file that the program knows by another.
    #[serde(skip)]
    pub aliases: HashMap<String, String>,
}

impl Editor {
    pub fn line(&self, own: u32) -> u32 {
        own.saturating_sub((self.lines_start_at1 == Some(false)).into())
    }

    pub fn own_line(&self, line: u32) -> u32 {
        line.saturating_add((self.lines_start_at1 == Some(false)).into())
    }

    pub fn first_column(&self) -> u32 {
        (self.columns_start_at1 != Some(false)).into()
    }

    pub fn source(&self, line: &SourceLine) -> Value {
        let path = self.aliases.get(&line.path).unwrap_or(&line.path);
        let path = path::absolute(path).map_or(path.clone(), |it| it.display().to_string());
        let hint = (!Path::new(&path).exists()).then_some("deemphasize");
        let path = match self.path_format.as_deref() {
            Some("uri") => format!("file://{}", utf8_percent_encode(&path, ESCAPED)),
            _ => path,
        };
        json!({"name": line.file_name(), "path": path, "presentationHint": hint})
    }
}

/// Without a URI's scheme, host and escapes.
pub fn own_path(path: &str) -> String {
    match path.strip_prefix("file://") {
        Some(rest) => {
            let path = rest.trim_start_matches(|it| it != '/');
            percent_decode_str(path).decode_utf8_lossy().into_owned()
        }
        None => path.to_owned(),
    }
}
