//! A bare client of `whyhang dap`, for what Microsoft's would not send, and for the benchmark.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};

use crossbeam_channel::{Receiver, unbounded};
use serde_json::{Value, json};

use super::{DEADLINE, Sandbox};

/// Its sandbox ends it.
pub struct Editor {
    adapter: Child,
    messages: Receiver<Value>,
    requests: u64,
    /// What has come, and has not been asked for yet.
    unread: Vec<Value>,
}

impl Editor {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut command = sandbox.command("exec whyhang dap");
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut adapter = command.spawn().unwrap();
        let (sender, messages) = unbounded();
        let mut output = BufReader::new(adapter.stdout.take().unwrap());
        std::thread::spawn(move || {
            let mut header = String::new();
            while output.read_line(&mut header).unwrap() > 0 {
                let length = header.strip_prefix("Content-Length: ").unwrap();
                let mut body = vec![0; "\r\n".len() + length.trim().parse::<usize>().unwrap()];
                output.read_exact(&mut body).unwrap();
                let _ = sender.send(serde_json::from_slice(&body).unwrap());
                header.clear();
            }
        });
        Self {
            adapter,
            messages,
            requests: 0,
            unread: Vec::new(),
        }
    }

    pub fn send(&mut self, body: &str) {
        let input = self.adapter.stdin.as_mut().unwrap();
        write!(input, "Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    }

    #[track_caller]
    fn next(&mut self, field: &str, value: &str) -> Value {
        loop {
            if let Some(at) = self.unread.iter().position(|it| it[field] == value) {
                return self.unread.remove(at);
            }
            match self.messages.recv_timeout(DEADLINE) {
                Ok(message) => self.unread.push(message),
                Err(_) => panic!("no {value} after {:#?}", self.unread),
            }
        }
    }

    #[track_caller]
    pub fn response(&mut self) -> Value {
        self.next("type", "response")
    }

    /// Its body.
    #[track_caller]
    pub fn event(&mut self, name: &str) -> Value {
        self.next("event", name)["body"].take()
    }

    #[track_caller]
    pub fn request(&mut self, command: &str, arguments: Value) -> Value {
        self.requests += 1;
        let seq = self.requests;
        let request =
            json!({"seq": seq, "type": "request", "command": command, "arguments": arguments});
        self.send(&request.to_string());
        let response = self.response();
        assert_eq!(response["request_seq"], seq, "{response}");
        response
    }

    /// The body of a response that must be a success.
    #[track_caller]
    pub fn must(&mut self, command: &str, arguments: Value) -> Value {
        let mut response = self.request(command, arguments);
        assert_eq!(response["success"], true, "{response}");
        response["body"].take()
    }

    /// Closes the adapter's input, and gives its exit status.
    pub fn leave(mut self) -> Option<i32> {
        drop(self.adapter.stdin.take());
        self.adapter.wait().unwrap().code()
    }
}
