//! Lists a collection and then watches it, for ever.
//!
//! After a failure the watch is resumed from the last version that it showed, as client-go's reflector does. The
//! collection is listed again only when the server no longer has that version, since a list is the last thing
//! that an overloaded server needs.

use std::{collections::HashSet, io, time::Duration};

use berth_core::model::{Key, Name};
use berth_objects::{kinds::Collection, protobuf};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use kube::{api::WatchParams, client::Body};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    io::AsyncBufReadExt,
    time::{Instant, sleep},
};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec, LinesCodec},
    io::StreamReader,
};

use crate::{
    api::{Api, Error, no_answer, refusal, within},
    identity::identify,
    listing::{Pager, Selector},
};

/// A healthy watch ends on time. One that stays silent this much longer has stalled.
const OVERDUE: Duration = Duration::from_secs(4);
pub(crate) const FIRST_RETRY: Duration = Duration::from_millis(250);
pub(crate) const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// This is far above the largest object that etcd stores.
const MAX_EVENT_BYTES: usize = 64 << 20;

/// The server does not say when a resumed watch has replayed all that it missed. So the watch is renewed every
/// second, and counts as caught up once a second brings fewer events than this, or after `MAX_CATCH_UP_ROUNDS`.
const CAUGHT_UP_BELOW: usize = 1000;
const MAX_CATCH_UP_ROUNDS: u32 = 10;

#[derive(Debug)]
pub enum Event {
    /// A list begins. Its objects follow as `Applied`.
    Listing,
    /// The list has ended with these objects. Any other is gone.
    Listed(HashSet<Key>),
    /// The object is still JSON, so that one that cannot be decoded does not fail its whole list.
    Applied(Key, Box<RawValue>),
    Deleted(Key),
    /// What is known cannot be trusted until the next `Listed` or `Resumed`.
    Failed(Error),
    Resumed,
}

pub struct Watch {
    api: Api,
    collection: Collection,
    /// How often the watch is renewed, which bounds how long a stall goes unnoticed.
    seconds: u32,
    state: State,
    version: String,
    /// How many more rounds a resumed watch may take to catch up.
    catch_up_rounds: u32,
    /// How long to wait before the next request.
    pause: Duration,
    /// How long to wait after the next failure.
    backoff: Duration,
}

enum State {
    Unlisted,
    Listing { pages: Box<Pager>, page: std::vec::IntoIter<Box<RawValue>>, keys: HashSet<Key> },
    Closed,
    Open { lines: Lines, since: Instant, events: usize },
}

type Lines = BoxStream<'static, Result<String, Error>>;

#[derive(Deserialize)]
struct WatchEvent {
    r#type: Name,
    object: Box<RawValue>,
}

impl Watch {
    pub fn new(api: Api, collection: Collection, seconds: u32) -> Self {
        let (version, pause, backoff) = (String::new(), Duration::ZERO, FIRST_RETRY);
        Self { api, collection, seconds, state: State::Unlisted, version, catch_up_rounds: 0, pause, backoff }
    }

    /// Waits for the next event. An event may be lost if this is cancelled.
    pub async fn next(&mut self) -> Event {
        loop {
            if !self.pause.is_zero() {
                sleep(std::mem::take(&mut self.pause)).await;
            }
            match self.advance().await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                Err(error) if has_expired(&error) && !matches!(self.state, State::Listing { .. }) => {
                    (self.state, self.pause) = (State::Unlisted, FIRST_RETRY);
                }
                Err(error) => return self.fail(error),
            }
        }
    }

    fn fail(&mut self, error: Error) -> Event {
        self.state = match self.state {
            State::Unlisted | State::Listing { .. } => State::Unlisted,
            State::Closed | State::Open { .. } => State::Closed,
        };
        self.catch_up_rounds = MAX_CATCH_UP_ROUNDS;
        self.pause = error.pause(self.backoff);
        self.backoff = (self.backoff * 2).min(LONGEST_RETRY);
        Event::Failed(error)
    }

    async fn advance(&mut self) -> Result<Option<Event>, Error> {
        let seconds = if self.catch_up_rounds > 0 { 1 } else { self.seconds };
        let silence = Duration::from_secs(seconds.into()) + OVERDUE;
        match &mut self.state {
            State::Unlisted => {
                let pages = Box::new(Pager::new(&self.api, self.collection.path(), Selector::All));
                self.state = State::Listing { pages, page: Vec::new().into_iter(), keys: HashSet::new() };
                Ok(Some(Event::Listing))
            }
            State::Listing { pages, page, keys } => {
                if let Some(object) = page.next() {
                    let (key, _) = identify(object.get(), self.collection.namespaced).map_err(no_answer)?;
                    keys.insert(key.clone());
                    return Ok(Some(Event::Applied(key, object)));
                }
                if let Some(objects) = pages.next().await? {
                    *page = objects.into_iter();
                    return Ok(None);
                }
                let listed = Event::Listed(std::mem::take(keys));
                (self.version, self.catch_up_rounds) = (pages.resource_version.clone(), 0);
                self.state = State::Closed;
                Ok(Some(listed))
            }
            State::Closed => {
                let params = WatchParams::default().timeout(seconds);
                let request = kube::core::Request::new(self.collection.path()).watch(&params, &self.version);
                let body = within(silence, self.api.open(request.map_err(no_answer)?)).await??;
                self.state = State::Open { lines: json_lines(body), since: Instant::now(), events: 0 };
                Ok(None)
            }
            State::Open { lines, since, events } => match within(silence, lines.next()).await? {
                Some(line) => {
                    *events += 1;
                    self.take_line(&line?)
                }
                None => {
                    let (ran_to_timeout, events) = (since.elapsed() >= 2 * FIRST_RETRY, *events);
                    Ok(self.end_round(ran_to_timeout, events))
                }
            },
        }
    }

    /// Handles a watch that the server has closed without an error.
    fn end_round(&mut self, ran_to_timeout: bool, events: usize) -> Option<Event> {
        self.state = State::Closed;
        if ran_to_timeout {
            self.backoff = FIRST_RETRY;
        } else if events == 0 {
            self.pause = FIRST_RETRY;
        }
        let rounds_left = self.catch_up_rounds.checked_sub(1)?;
        self.catch_up_rounds = if ran_to_timeout && events < CAUGHT_UP_BELOW { 0 } else { rounds_left };
        (self.catch_up_rounds == 0).then_some(Event::Resumed)
    }

    fn take_line(&mut self, line: &str) -> Result<Option<Event>, Error> {
        let WatchEvent { r#type, object } = serde_json::from_str(line).map_err(no_answer)?;
        if r#type == "ERROR" {
            return Err(refusal(serde_json::from_str(object.get()).map_err(no_answer)?, Duration::ZERO));
        }
        let (key, version) = identify(object.get(), self.collection.namespaced).map_err(no_answer)?;
        self.version = version;
        Ok(match r#type.as_str() {
            "BOOKMARK" => None,
            "DELETED" => Some(Event::Deleted(key)),
            _ => Some(Event::Applied(key, object)),
        })
    }
}

/// The events of a watch, each as JSON. In protobuf each follows its length, which is too small to begin with the byte `{`.
fn json_lines(body: Body) -> Lines {
    let mut reader = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let lines = async move {
        if reader.fill_buf().await.map_err(no_answer)?.starts_with(b"{") {
            let codec = LinesCodec::new_with_max_length(MAX_EVENT_BYTES);
            return Ok(FramedRead::new(reader, codec).map_err(no_answer).boxed());
        }
        let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_EVENT_BYTES).new_read(reader);
        Ok(frames.map(|frame| protobuf::event_to_json(&frame.map_err(no_answer)?).map_err(no_answer)).boxed())
    };
    lines.try_flatten_stream().boxed()
}

/// Whether the server cannot go on from the watch's version: it is too old, or etcd was restored to before it.
fn has_expired(error: &Error) -> bool {
    error.code() == Some(410) || error.causes().any(|cause| cause.reason == "ResourceVersionTooLarge")
}
