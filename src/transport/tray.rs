//! Hands items from an I/O thread to the main thread, which is woken by a byte on a socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

pub struct Tray<T> {
    items: Mutex<Vec<T>>,
    bell: UnixStream,
    heard: UnixStream,
}

impl<T> Tray<T> {
    pub fn new() -> io::Result<Self> {
        let (bell, heard) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        heard.set_nonblocking(true)?;
        Ok(Self { items: Mutex::default(), bell, heard })
    }

    pub fn put(&self, item: T) {
        let mut items = self.items.lock().unwrap();
        items.push(item);
        let is_first = items.len() == 1;
        drop(items);
        if is_first {
            self.ring();
        }
    }

    /// Rings only for each `per_ring` items, so `announce` must follow.
    pub fn pile(&self, item: T, per_ring: usize) {
        let mut items = self.items.lock().unwrap();
        items.push(item);
        let is_enough = items.len() == per_ring;
        drop(items);
        if is_enough {
            self.ring();
        }
    }

    pub fn announce(&self) {
        if !self.items.lock().unwrap().is_empty() {
            self.ring();
        }
    }

    fn ring(&self) {
        // This fails only if the socket is full, and then nobody needs another byte.
        drop((&self.bell).write(&[0]));
    }

    /// Readable when `take` may have something.
    pub fn socket(&self) -> RawFd {
        self.heard.as_raw_fd()
    }

    pub fn take(&self) -> Vec<T> {
        // With no byte waiting this fails, and there is nothing to clear.
        drop((&self.heard).read(&mut [0; 64]));
        std::mem::take(&mut self.items.lock().unwrap())
    }
}
