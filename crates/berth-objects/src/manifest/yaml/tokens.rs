//! libyaml's events, with each alias replaced by what its anchor holds.

use std::{
    cell::Cell,
    collections::VecDeque,
    io::BufRead,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{Event, EventData, Mark, Parser, ScalarStyle};
use rustc_hash::FxHashMap;
use serde::de::{Error as _, value::Error};

use super::scalar::Scalar;
use crate::manifest::limits::{MAX_ALIAS_EVENTS, MAX_ANCHOR_BYTES};

#[derive(Clone)]
pub struct Token {
    pub kind: Kind,
    line: u32,
}

#[derive(Clone)]
pub enum Kind {
    Scalar(Scalar),
    Sequence,
    Mapping,
    /// The end of a sequence, a mapping or the text.
    End,
}

pub struct Tokens<'a, R> {
    parser: Parser<R>,
    has_ended: bool,
    first_line: u32,
    line: &'a Cell<u32>,
    /// The tokens that come before the parser's next event.
    pending: VecDeque<Token>,
    depth: usize,
    /// The tokens within anchors, and which of them each anchor holds.
    anchored: Vec<Token>,
    anchors: FxHashMap<String, Range<usize>>,
    /// Each anchor whose value has not ended, with its depth and its first token.
    open_anchors: Vec<(String, usize, usize)>,
    anchored_bytes: usize,
    /// How many tokens have been copied for anchors, aliases and merges.
    copies: usize,
}

impl<'a, R: BufRead> Tokens<'a, R> {
    pub fn new(text: R, first_line: u32, line: &'a Cell<u32>) -> Self {
        let mut parser = Parser::new();
        parser.set_input(text);
        let (has_ended, pending, depth, anchored, anchors, open_anchors, anchored_bytes, copies) =
            Default::default();
        Self {
            parser,
            has_ended,
            first_line,
            line,
            pending,
            depth,
            anchored,
            anchors,
            open_anchors,
            anchored_bytes,
            copies,
        }
    }

    pub fn next(&mut self) -> Result<Token, Error> {
        while self.pending.is_empty() && !self.has_ended {
            let event = self.parse()?;
            self.take_in(event)?;
        }
        let token = self.pending.pop_front().unwrap_or(Token { kind: Kind::End, line: self.line.get() });
        self.line.set(token.line);
        Ok(token)
    }

    pub fn put_back(&mut self, tokens: impl IntoIterator<Item = Token, IntoIter: DoubleEndedIterator>) {
        for token in tokens.into_iter().rev() {
            self.pending.push_front(token);
        }
    }

    /// The tokens of the entries of the mapping that comes next.
    pub fn take_mapping(&mut self) -> Result<Vec<Token>, Error> {
        if !matches!(self.next()?.kind, Kind::Mapping) {
            return Err(Error::custom("<< must be given a mapping, or a list of mappings"));
        }
        let (mut entries, mut depth) = (Vec::new(), 0_usize);
        loop {
            let token = self.next()?;
            match token.kind {
                Kind::End if depth == 0 => return Ok(entries),
                Kind::End => depth -= 1,
                Kind::Sequence | Kind::Mapping => depth += 1,
                Kind::Scalar(_) => {}
            }
            self.count_copies(1)?;
            entries.push(token);
        }
    }

    fn parse(&mut self) -> Result<Event, Error> {
        // The library panics on some text that is cut short.
        let result = catch_unwind(AssertUnwindSafe(|| self.parser.parse()));
        result.map_err(|_| Error::custom("not valid YAML"))?.map_err(|error| {
            if let Some(mark) = error.problem_mark() {
                self.line.set(self.line_of(mark));
            }
            Error::custom([error.problem(), error.context().unwrap_or_default()].join(" ").trim_end())
        })
    }

    fn line_of(&self, mark: Mark) -> u32 {
        self.first_line.saturating_add(mark.line.try_into().unwrap_or(u32::MAX))
    }

    fn take_in(&mut self, Event { data, start_mark, .. }: Event) -> Result<(), Error> {
        let line = self.line_of(start_mark);
        self.line.set(line);
        let (anchor, kind) = match data {
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let (is_plain, tag) = (style == ScalarStyle::Plain, tag.map(Into::into));
                (anchor, Kind::Scalar(Scalar { text: value.into(), is_plain, tag }))
            }
            EventData::SequenceStart { anchor, .. } => (anchor, Kind::Sequence),
            EventData::MappingStart { anchor, .. } => (anchor, Kind::Mapping),
            EventData::SequenceEnd | EventData::MappingEnd => (None, Kind::End),
            EventData::Alias { anchor } => return self.expand(&anchor),
            other => {
                self.has_ended = other == EventData::StreamEnd;
                return Ok(());
            }
        };
        self.open_anchors.extend(anchor.map(|name| (name, self.depth, self.anchored.len())));
        if let (Kind::Scalar(scalar), false) = (&kind, self.open_anchors.is_empty()) {
            self.anchored_bytes += scalar.text.len();
        }
        self.depth = match kind {
            Kind::Sequence | Kind::Mapping => self.depth + 1,
            Kind::End => self.depth.saturating_sub(1),
            Kind::Scalar(_) => self.depth,
        };
        self.push(Token { kind, line })?;
        if let Some((name, _, start)) = self.open_anchors.pop_if(|(_, depth, _)| *depth == self.depth) {
            self.anchors.insert(name, start..self.anchored.len());
        }
        Ok(())
    }

    fn expand(&mut self, anchor: &str) -> Result<(), Error> {
        let unknown = || Error::custom(format!("the alias *{anchor} has no anchor before it"));
        let range = self.anchors.get(anchor).ok_or_else(unknown)?.clone();
        self.count_copies(range.len())?;
        range.into_iter().try_for_each(|index| self.push(self.anchored[index].clone()))
    }

    fn push(&mut self, token: Token) -> Result<(), Error> {
        if !self.open_anchors.is_empty() {
            self.count_copies(1)?;
            self.anchored.push(token.clone());
        }
        self.pending.push_back(token);
        Ok(())
    }

    fn count_copies(&mut self, tokens: usize) -> Result<(), Error> {
        self.copies += tokens;
        if self.copies > MAX_ALIAS_EVENTS || self.anchored_bytes > MAX_ANCHOR_BYTES {
            return Err(Error::custom("past the limit on what YAML's anchors and aliases may hold"));
        }
        Ok(())
    }
}
