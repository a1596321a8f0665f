//! Splits a file at its `---` lines, so that a syntax error loses one document and not the rest of the file.
//! YAML allows such a line nowhere else, not even inside a string.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::limits::check_file_size;

/// Compact JSON is all one line, so a long line is taken in pieces.
const PIECE_BYTES: u64 = 64 << 10;

/// A file's text in UTF-8, whether it was saved so or in UTF-16 with a byte order mark.
pub fn decode_text<R: Read>(file: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// A reader that yields the current document's text, in UTF-8.
pub struct Documents<R> {
    file: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    bytes: u64,
    piece: Cursor<Vec<u8>>,
    line: u32,
    /// Whether `piece` belongs to the next document.
    at_marker: bool,
}

impl<R: Read> Documents<R> {
    pub fn new(file: R) -> Self {
        Self {
            file: BufReader::new(decode_text(file)),
            bytes: 0,
            piece: Cursor::default(),
            line: 1,
            at_marker: false,
        }
    }

    pub fn line(&self) -> u32 {
        self.line
    }

    /// Skips what is left of this document, and tells whether there is another.
    pub fn advance(&mut self) -> io::Result<bool> {
        io::copy(self, &mut io::sink())?;
        Ok(std::mem::take(&mut self.at_marker))
    }

    fn next_piece(&mut self) -> io::Result<()> {
        let piece = self.piece.get_mut();
        let is_new_line = piece.ends_with(b"\n");
        let starts_line = is_new_line || self.bytes == 0;
        self.line = self.line.saturating_add(is_new_line.into());
        piece.clear();
        self.bytes += self.file.by_ref().take(PIECE_BYTES).read_until(b'\n', piece)? as u64;
        check_file_size(self.bytes)?;
        // kubectl ends the last line too, which a block scalar at the end of a file shows.
        if !piece.is_empty() && !piece.ends_with(b"\n") && self.file.fill_buf()?.is_empty() {
            piece.push(b'\n');
        }
        check_text(piece, starts_line).map_err(io::Error::other)?;
        let marker = if starts_line { marker_length(piece) } else { None };
        self.at_marker = marker.is_some();
        // Replacing the marker with blanks keeps the columns of whatever follows it.
        piece[..marker.unwrap_or(0)].fill(b' ');
        self.piece.set_position(0);
        Ok(())
    }
}

impl<R: Read> Read for Documents<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.fill_buf()?.is_empty() {
            self.next_piece()?;
        }
        if self.at_marker { Ok(0) } else { self.piece.read(buffer) }
    }
}

/// Checks the encoding and the line ends, since the parsers ignore such errors or report them with no cause.
fn check_text(piece: &[u8], starts_line: bool) -> Result<(), &'static str> {
    // The pieces of a long line may start or end within a character.
    let is_garbled = starts_line && str::from_utf8(piece).is_err_and(|error| error.error_len().is_some());
    if is_garbled || piece.contains(&0) {
        return Err("not text in UTF-8, or in UTF-16 with a byte order mark");
    }
    if piece.contains(&b'\r') && piece.windows(4).any(|bytes| bytes == b"\r---") {
        return Err("lines end in a bare CR; save the file with LF or CRLF");
    }
    Ok(())
}

/// The length of the marker, if the line separates documents: `---`, `...` or a `%YAML` directive.
fn marker_length(line: &[u8]) -> Option<usize> {
    if line.starts_with(b"%YAML ") {
        return Some(line.trim_ascii_end().len());
    }
    let rest = line.strip_prefix(b"---").or_else(|| line.strip_prefix(b"..."))?;
    rest.first().is_none_or(u8::is_ascii_whitespace).then_some(3)
}
