//! An HTTP server on the loopback interface, with fault injection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Half of the body, then the connection closes.
    TruncateBody,
    /// The bytes of the body in reverse order.
    CorruptBody,
    Status(u16),
    /// 429, with this `Retry-After`.
    RateLimit(&'static str),
    /// No response, and the connection stays open.
    StallHeaders,
    /// Half of the body, and the connection stays open.
    StallBody,
}

#[derive(Default)]
struct State {
    /// Each fault applies once, to the next request whose path contains the string.
    faults: Vec<(&'static str, Fault)>,
    requests: Vec<String>,
}

impl State {
    fn take_fault(&mut self, path: &str) -> Option<Fault> {
        let index = self.faults.iter().position(|(path_fragment, _)| path.contains(path_fragment))?;
        let (_, fault) = self.faults.remove(index);
        Some(fault)
    }
}

pub struct Server {
    /// `127.0.0.1` and a port.
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start(root: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            let mut stalled_streams = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let fault = handle_request(&mut stream, &root, &state);
                if matches!(fault, Some(Fault::StallHeaders | Fault::StallBody)) {
                    stalled_streams.push(stream);
                }
            }
        });
        server
    }

    /// Applies `fault` to the next `request_count` requests whose path contains `path_fragment`.
    pub fn inject_fault(&self, path_fragment: &'static str, fault: Fault, request_count: usize) {
        self.state.lock().faults.extend(vec![(path_fragment, fault); request_count]);
    }

    pub fn clear_faults(&self) {
        self.state.lock().faults.clear();
    }

    /// Returns the request line and headers of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

/// Responds to one request with a file below `root`, which a PUT request writes first, and returns the fault that was applied.
fn handle_request(stream: &mut TcpStream, root: &Path, state: &Mutex<State>) -> Option<Fault> {
    let mut reader = BufReader::new(&*stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/");
    let mut state = state.lock();
    state.requests.push(head.join("\n"));
    let fault = state.take_fault(path);

    let mut file_path = root.join(&path[1..]);
    if path.ends_with('/') {
        file_path.push("index.html");
    }
    if head.first().is_some_and(|line| line.starts_with("PUT ")) {
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        if fault.is_none() {
            diecast::internals::write(&file_path, body, false).unwrap();
        }
    }
    if fault != Some(Fault::StallHeaders) {
        // The client may have closed the connection.
        let _ = stream.write_all(&create_response(&file_path, fault));
    }
    fault
}

fn create_response(file_path: &Path, fault: Option<Fault>) -> Vec<u8> {
    let (status, mut body) = match (fault, std::fs::read(file_path)) {
        (Some(Fault::Status(status)), _) => (status, Vec::new()),
        (Some(Fault::RateLimit(_)), _) => (429, Vec::new()),
        (_, Ok(body)) => (200, body),
        (_, Err(_)) => (404, Vec::new()),
    };
    let mut head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n", body.len());
    match fault {
        Some(Fault::TruncateBody | Fault::StallBody) => body.truncate(body.len() / 2),
        Some(Fault::CorruptBody) => body.reverse(),
        Some(Fault::RateLimit(delay)) => head += &format!("Retry-After: {delay}\r\n"),
        _ => {}
    }
    [head.as_bytes(), b"\r\n", &body].concat()
}
