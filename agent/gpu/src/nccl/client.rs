//! One question to a RAS service, in its protocol of text lines.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use whyhang_model::gap::NcclError;

/// The service answers a command at once, unless its process is stopped.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);
/// For how long NCCL waits for each of its processes. It is NCCL's own default.
const PEER_SECONDS: u32 = 5;
const MAX_LINE_BYTES: usize = 1024;
/// A member of a communicator takes some 600 bytes.
const MAX_ANSWER_BYTES: usize = 128 << 20;

/// The job's status as JSON. Nothing more is sent to what does not greet as the service does.
pub fn ask(address: SocketAddr, deadline: Instant) -> Result<Vec<u8>, NcclError> {
    let soon = || deadline.min(Instant::now() + COMMAND_TIMEOUT);
    let stream = TcpStream::connect_timeout(&address, time_until(soon())?).map_err(failure)?;
    let command = |text: &str| {
        send(&stream, text)?;
        let is_line = |bytes: &[u8]| bytes.ends_with(b"\n");
        receive(&stream, soon(), MAX_LINE_BYTES, is_line)?.ok_or(NcclError::NotUnderstood)
    };
    if !command("CLIENT PROTOCOL 2")?.starts_with(b"SERVER PROTOCOL ")
        || !command(&format!("TIMEOUT {PEER_SECONDS}"))?.starts_with(b"OK")
    {
        return Err(NcclError::NotUnderstood);
    }
    if !command("SET FORMAT json")?.starts_with(b"OK") {
        return Err(NcclError::NoJson);
    }
    send(&stream, "VERBOSE STATUS")?;
    let max_bytes = MAX_ANSWER_BYTES as u64;
    receive(&stream, deadline, MAX_ANSWER_BYTES, |_| false)?
        .ok_or(NcclError::TooLarge { max_bytes })
}

/// A command is far smaller than a socket's buffer, so this cannot block.
fn send(mut stream: &TcpStream, command: &str) -> Result<(), NcclError> {
    (stream.write_all(format!("{command}\n").as_bytes())).map_err(failure)
}

/// Until the bytes are whole or the service closes the connection. None if they pass the limit.
fn receive(
    mut stream: &TcpStream,
    deadline: Instant,
    max_bytes: usize,
    is_whole: impl Fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>, NcclError> {
    let (mut bytes, mut buffer) = (Vec::new(), [0; 1 << 14]);
    while !is_whole(&bytes) {
        (stream.set_read_timeout(Some(time_until(deadline)?))).map_err(failure)?;
        match stream.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) if bytes.len() + length > max_bytes => return Ok(None),
            Ok(length) => bytes.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(failure(error)),
        }
    }
    Ok(Some(bytes))
}

fn time_until(deadline: Instant) -> Result<Duration, NcclError> {
    let left = deadline.saturating_duration_since(Instant::now());
    (!left.is_zero()).then_some(left).ok_or(NcclError::TimedOut)
}

fn failure(error: io::Error) -> NcclError {
    match error.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => NcclError::TimedOut,
        _ => NcclError::ConnectionFailed(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    /// The outcome, and the commands that a server with these replies has received.
    fn against(replies: &[&str], timeout: Duration) -> (Result<Vec<u8>, NcclError>, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                let (stream, mut replies) = (listener.accept().unwrap().0, replies.iter());
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                Vec::from_iter(lines.inspect(|_| {
                    let _ = (&stream).write_all(replies.next().unwrap_or(&"").as_bytes());
                }))
            });
            let outcome = ask(listener.local_addr().unwrap(), Instant::now() + timeout);
            (outcome, server.join().unwrap())
        })
    }

    #[test]
    fn a_server_of_another_kind_gets_only_the_greeting() {
        for reply in [
            "HTTP/1.1 400 Bad Request\r\n",
            &"x".repeat(2 * MAX_LINE_BYTES),
        ] {
            let (outcome, commands) = against(&[reply], Duration::from_secs(60));
            assert_eq!(
                (outcome, commands.len()),
                (Err(NcclError::NotUnderstood), 1)
            );
        }
    }

    #[test]
    fn an_answer_that_never_ends_is_given_up() {
        let replies = ["SERVER PROTOCOL 2\n", "OK\n", "OK\n", "{\n"];
        let (outcome, _) = against(&replies, Duration::from_secs(1));
        assert_eq!(outcome, Err(NcclError::TimedOut));
    }
}
