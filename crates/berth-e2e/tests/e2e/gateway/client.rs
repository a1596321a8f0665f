//! HTTP/1.1 by hand, so that a test decides every byte and when it is sent.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
};

use crate::harness::*;

/// A connection. Dropping it is a client that leaves.
pub struct Client(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The pod that answered.
    #[track_caller]
    pub fn pod(&self) -> &str {
        self.header("x-pod").unwrap_or_else(|| panic!("no pod sent {self:?}"))
    }
}

impl Client {
    pub fn to(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    #[track_caller]
    pub fn write(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    /// Sends the head of a request such as `GET /`.
    #[track_caller]
    pub fn send(&mut self, request: &str, host: &str, headers: &[&str]) -> &mut Self {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.write(&format!("{request} HTTP/1.1\r\nhost: {host}\r\n{headers}\r\n"))
    }

    #[track_caller]
    pub fn post(&mut self, path: &str, host: &str, body: &str) -> Reply {
        let length = format!("content-length: {}", body.len());
        self.send(&format!("POST {path}"), host, &[&length]).write(body).reply()
    }

    /// Reads up to the end of this text.
    #[track_caller]
    pub fn until(&mut self, end: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(end.as_bytes()) {
            let count = self.0.read_until(*end.as_bytes().last().unwrap(), &mut read).unwrap();
            assert!(count > 0, "closed before {end:?}, after {:?}", String::from_utf8_lossy(&read));
        }
        String::from_utf8(read).unwrap()
    }

    /// Reads a reply, and leaves its body unread.
    #[track_caller]
    pub fn head(&mut self) -> Reply {
        let head = self.until("\r\n\r\n");
        assert!(head.starts_with("HTTP/1.1 "), "not a reply: {head:?}");
        Reply { status: head[9..12].parse().unwrap(), head, body: String::new() }
    }

    /// Reads a reply, with its body if that has a length.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        let reply = self.head();
        let mut body = vec![0; reply.header("content-length").map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        Reply { body: String::from_utf8(body).unwrap(), ..reply }
    }

    /// Waits until the other side closes the connection.
    #[track_caller]
    pub fn sees_it_close(mut self) {
        if let Err(error) = self.0.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
    }
}

/// Clients that each post to `/work` again and again. A POST is what no proxy may send twice.
pub struct Crowd {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    answers: AtomicUsize,
    stop: AtomicBool,
}

impl Crowd {
    pub fn of(clients: usize, port: u16, host: &'static str) -> Self {
        let shared = Arc::new(Shared::default());
        let start = |shared: Arc<Shared>| {
            thread::spawn(move || {
                let mut client = Client::to(port);
                while !shared.stop.load(SeqCst) {
                    let reply = client.post("/work", host, "job");
                    assert_eq!(reply.status, 200, "{reply:?}");
                    shared.answers.fetch_add(1, SeqCst);
                }
            })
        };
        Self { threads: (0..clients).map(|_| start(shared.clone())).collect(), shared }
    }

    /// Waits for this many more answers.
    #[track_caller]
    pub fn is_answered(&self, times: usize) {
        let goal = self.shared.answers.load(SeqCst) + times;
        eventually("the crowd is answered", || {
            assert!(!self.threads.iter().any(JoinHandle::is_finished), "a request failed");
            self.shared.answers.load(SeqCst) >= goal
        });
    }

    /// Expects that no request has failed, and returns how many there were.
    #[track_caller]
    pub fn leaves(mut self) -> usize {
        self.shared.stop.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().expect("every request succeeds"));
        self.shared.answers.load(SeqCst)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}
