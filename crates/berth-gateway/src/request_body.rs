//! A request's body on its way to a replica.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::activity::Activity;

/// It counts as an upload from when a replica first reads it until it is dropped.
#[derive(Default)]
pub struct RequestBody {
    /// What was read while the request waited, each frame with its share of the budget for that.
    buffered: VecDeque<(Frame<Bytes>, Option<OwnedSemaphorePermit>)>,
    /// `None` once all of it has been read.
    rest: Option<Incoming>,
    activity: Arc<Activity>,
    is_uploading: bool,
}

impl RequestBody {
    pub fn new(body: Incoming, activity: Arc<Activity>) -> Self {
        Self { buffered: VecDeque::new(), rest: Some(body), activity, is_uploading: false }
    }

    pub fn of(bytes: Vec<u8>) -> Self {
        let mut body = Self::default();
        body.buffered.push_back((Frame::data(bytes.into()), None));
        body
    }

    /// Reads as much as `budget` allows, since a client's leaving shows only behind the bytes that it has sent.
    /// Returns only if the client has left. It can be cancelled without loss.
    pub async fn read_ahead(&mut self, budget: &Arc<Semaphore>) {
        // A small frame keeps a larger buffer alive.
        const LEAST_COST: usize = 4096;
        while let Some(rest) = &mut self.rest {
            match rest.frame().await {
                None => self.rest = None,
                Some(Err(_)) => return,
                Some(Ok(frame)) => {
                    let cost = frame.data_ref().map_or(0, Bytes::len).max(LEAST_COST);
                    self.buffered.push_back((frame, None));
                    let permit = budget.clone().acquire_many_owned(cost as u32).await.ok();
                    self.buffered.back_mut().into_iter().zip(permit).for_each(|(last, it)| last.1 = Some(it));
                }
            }
        }
        std::future::pending().await
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !std::mem::replace(&mut self.is_uploading, true) {
            self.activity.uploading.fetch_add(1, Relaxed);
        }
        let frame = match (self.buffered.pop_front(), &mut self.rest) {
            (Some((frame, _)), _) => Some(Ok(frame)),
            (None, Some(rest)) => ready!(Pin::new(rest).poll_frame(context)),
            (None, None) => None,
        };
        self.activity.note_progress();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        // A body that has been read ahead keeps the framing that its headers give it.
        self.rest.as_ref().filter(|_| self.buffered.is_empty()).map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if self.is_uploading {
            self.activity.uploading.fetch_sub(1, Relaxed);
        }
    }
}
