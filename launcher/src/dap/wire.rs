//! The protocol's messages, and their framing.

use std::io::{BufRead, Read, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use whyhang_target::sync::lock;

const MAX_HEADER_LINE_BYTES: u64 = 4096;
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
const LENGTH_FIELD: &str = "content-length:";

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    /// 0 if the message had none.
    pub seq: u64,
    pub command: String,
    arguments: Value,
    /// Why it cannot be carried out, whatever its command is.
    pub fault: Option<String>,
}

impl Request {
    fn malformed(fault: String) -> Self {
        Self {
            fault: Some(fault),
            ..Self::default()
        }
    }

    /// None for a response or an event, which must not be answered.
    fn parse(body: &[u8]) -> Option<Self> {
        let mut message = match serde_json::from_slice(body) {
            Ok(Value::Object(message)) => message,
            Ok(_) => return Some(Self::malformed("Send each message as an object.".into())),
            Err(error) => return Some(Self::malformed(format!("This is no JSON: {error}."))),
        };
        let mut take = |name| message.remove(name).unwrap_or_default();
        let (kind, seq, command) = (take("type"), take("seq").as_u64(), take("command"));
        if kind == "response" || kind == "event" {
            return None;
        }
        let is_whole = kind == "request" && seq.is_some() && command.is_string();
        let advice = "A request needs the `type` \"request\", a number `seq` and a `command`.";
        Some(Self {
            seq: seq.unwrap_or(0),
            command: command.as_str().unwrap_or_default().to_owned(),
            arguments: take("arguments"),
            fault: (!is_whole).then(|| advice.to_owned()),
        })
    }

    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        // Lua writes an empty table as a list.
        let is_absent = self.arguments.is_null() || self.arguments == json!([]);
        let none = json!({});
        T::deserialize(if is_absent { &none } else { &self.arguments })
            .with_context(|| format!("The arguments of `{}` are wrong", self.command))
    }
}

/// None at the end of the input.
pub fn read_request(input: &mut impl BufRead) -> Option<Request> {
    loop {
        let length = match read_header(input)? {
            Some(length) => length,
            None => {
                let advice = "Begin each message with its Content-Length, as a number of bytes.";
                return Some(Request::malformed(advice.into()));
            }
        };
        let mut source = input.take(length);
        if length > MAX_MESSAGE_BYTES {
            std::io::copy(&mut source, &mut std::io::sink()).ok()?;
            return Some(Request::malformed("Send at most 16 MiB at once.".into()));
        }
        let mut body = Vec::new();
        (source.read_to_end(&mut body).ok()? as u64 == length).then_some(())?;
        if let Some(request) = Request::parse(&body) {
            return Some(request);
        }
    }
}

/// The length that it gives, if any.
fn read_header(input: &mut impl BufRead) -> Option<Option<u64>> {
    let (mut length, mut has_fields) = (None, false);
    loop {
        let (mut line, mut source) = (Vec::new(), input.take(MAX_HEADER_LINE_BYTES));
        (source.read_until(b'\n', &mut line).ok()? > 0).then_some(())?;
        let line = String::from_utf8_lossy(&line).trim().to_lowercase();
        if line.is_empty() && has_fields {
            return Some(length);
        }
        has_fields |= !line.is_empty();
        // The body of a message without a length stands before the next header.
        if let Some((_, number)) = line.rsplit_once(LENGTH_FIELD) {
            length = number.trim().parse().ok();
        }
    }
}

/// The way to the editor. Any thread may write to it.
#[derive(Clone)]
pub struct Client(Arc<Mutex<(Box<dyn Write + Send>, u64)>>);

impl Client {
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new((Box::new(output), 0))))
    }

    fn send(&self, mut message: Value) {
        let (output, seq) = &mut *lock(&self.0);
        *seq += 1;
        message["seq"] = json!(seq);
        drop_nulls(&mut message);
        let body = message.to_string();
        // An editor that has died is noticed by the end of its input.
        let _ =
            output.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes());
    }

    pub fn event(&self, name: &str, body: Value) {
        self.send(json!({"type": "event", "event": name, "body": body}));
    }

    pub fn output(&self, category: &str, text: &str) {
        if !text.is_empty() {
            self.event("output", json!({"category": category, "output": text}));
        }
    }

    pub fn respond(&self, request: &Request, result: Result<Value>) {
        let mut response = json!({"type": "response", "request_seq": request.seq,
            "command": request.command, "success": result.is_ok()});
        match result {
            Ok(body) => response["body"] = body,
            Err(error) => {
                let text = format!("{error:#}");
                let short = match error.is::<NotStopped>() {
                    true => "notStopped",
                    false => &text,
                };
                // Other failures are shown in place, as that of a watched expression is.
                let is_shown = ["launch", "attach", "restart"].contains(&request.command.as_str());
                response["message"] = json!(short);
                response["body"] =
                    json!({"error": {"id": 1, "format": text, "showUser": is_shown}});
            }
        }
        self.send(response);
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The job is running. Pause it first.")]
pub struct NotStopped;

/// The protocol's optional fields may be missing, but only `dataId` may be null.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, value| !value.is_null() || name == "dataId");
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(mut bytes: &[u8]) -> Vec<Request> {
        std::iter::from_fn(|| read_request(&mut bytes)).collect()
    }

    fn framed(body: &str) -> String {
        format!("Content-Length: {}\r\n\r\n{body}", body.len())
    }

    #[test]
    fn a_malformed_message_does_not_cost_the_next_one() {
        let good = framed(r#"{"seq": 7, "type": "request", "command": "é"}"#);
        for bad in [
            framed("{"),
            framed("[1]"),
            framed(r#"{"seq": "1", "type": "request", "command": "threads"}"#),
            framed(r#"{"seq": 1, "type": "request"}"#),
            "Content-Length: many\r\n\r\n{}".to_owned(),
            "Content-Type: json\r\n\r\n{}".to_owned(),
        ] {
            let requests = read_all((bad.clone() + &good).as_bytes());
            let seen = Vec::from_iter(requests.iter().map(|it| it.fault.is_some()));
            assert_eq!(
                (&seen[..], requests[1].seq),
                (&[true, false][..], 7),
                "{bad}"
            );
        }
    }

    #[test]
    fn responses_and_cut_messages_are_no_requests() {
        let response = framed(r#"{"seq": 1, "type": "response"}"#);
        assert_eq!(read_all(response.as_bytes()), []);
        assert_eq!(read_all(b"content-length: 9\n\n{}"), []);
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_come_to_an_end(text in "(Content-Length: [0-9]{0,21}|\r?\n|.{0,9}){0,30}") {
            read_all(text.as_bytes());
        }
    }
}
