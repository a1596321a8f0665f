//! The limits on a file, and the counters that enforce them while it is read.

use std::{
    cell::{Cell, OnceCell},
    io::{self, BufRead, Read},
};

pub const MAX_FILE_BYTES: u64 = 16 << 30;
/// The size of an object's text. The API server stores nothing above 1.5 MiB, but indentation multiplies
/// that.
pub const MAX_OBJECT_BYTES: u64 = 16 << 20;
/// The objects in one file, counting every document and every item of a list.
pub const MAX_OBJECTS: u64 = 1_000_000;
/// The nesting of values in a document, and of folders.
pub const MAX_DEPTH: usize = 64;
/// How many YAML events the anchors, aliases and merge keys of one document may copy.
pub const MAX_ALIAS_EVENTS: usize = 2_000_000;
/// How much text the anchors of one document may hold.
pub const MAX_ANCHOR_BYTES: usize = 64 << 20;
/// By how much aliases may make a file's content outgrow its text.
const MAX_ALIAS_BYTES: u64 = 16 << 20;

pub fn check_file_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("larger than the limit of {} GiB", MAX_FILE_BYTES >> 30)));
    }
    Ok(())
}

/// The depth of the values inside one at this depth.
pub fn inner_depth<E: serde::de::Error>(depth: usize) -> Result<usize, E> {
    if depth > MAX_DEPTH {
        return Err(E::custom(format!("nested deeper than the limit of {MAX_DEPTH} levels")));
    }
    Ok(depth + 1)
}

/// Counts the text that a parser reads and the values that it produces.
#[derive(Default)]
pub struct Meter {
    /// The line that the parser is at.
    pub line: Cell<u32>,
    /// The message for the first limit that was exceeded, which ends the file.
    pub exceeded: OnceCell<String>,
    text_bytes: Cell<u64>,
    object_start: Cell<u64>,
    content_bytes: Cell<u64>,
    objects: Cell<u64>,
}

impl Meter {
    pub fn count_object(&self) -> Result<(), &str> {
        self.object_start.set(self.text_bytes.get());
        if add(&self.objects, 1) > MAX_OBJECTS {
            return Err(self.refuse(format!("more objects than the limit of {MAX_OBJECTS}")));
        }
        Ok(())
    }

    /// Counts the bytes of parsed keys and values. Only YAML aliases can make these outgrow the text.
    pub fn count_content(&self, bytes: usize) -> Result<(), &str> {
        if add(&self.content_bytes, bytes) > self.text_bytes.get() + MAX_ALIAS_BYTES {
            return Err(
                self.refuse(format!("aliases add more than the limit of {} MiB", MAX_ALIAS_BYTES >> 20))
            );
        }
        Ok(())
    }

    pub fn count_text(&self, bytes: usize) {
        add(&self.text_bytes, bytes);
    }

    fn check_size(&self) -> Result<(), &str> {
        let is_within = self.text_bytes.get() <= self.object_start.get() + MAX_OBJECT_BYTES;
        if is_within { Ok(()) } else { Err(self.refuse_size()) }
    }

    pub fn refuse_size(&self) -> &str {
        self.refuse(format!("an object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20))
    }

    fn refuse(&self, why: String) -> &str {
        self.exceeded.get_or_init(|| why)
    }

    pub fn wrap<R: BufRead>(&self, text: R, first_line: u32) -> Metered<'_, R> {
        self.object_start.set(self.text_bytes.get());
        Metered { meter: self, text, line: first_line }
    }
}

fn add(total: &Cell<u64>, amount: usize) -> u64 {
    total.set(total.get() + amount as u64);
    total.get()
}

/// A reader that yields at most one line at a time, so that the meter knows the YAML parser's line.
pub struct Metered<'a, R> {
    meter: &'a Meter,
    text: R,
    line: u32,
}

impl<R: BufRead> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.fill_buf()?.skip_until(b'\n')?.min(buffer.len());
        self.text.read_exact(&mut buffer[..length])?;
        self.meter.line.set(self.line);
        self.line = self.line.saturating_add(buffer[..length].ends_with(b"\n").into());
        self.meter.count_text(length);
        self.meter.check_size().map_err(io::Error::other)?;
        Ok(length)
    }
}
