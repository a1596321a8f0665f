//! A body that is passed on frame by frame.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

use super::{
    activity::{Activity, Presence, Upload},
    upstream::Connection,
};
use crate::workload::Visit;

pub struct Relay {
    body: Incoming,
    activity: Arc<Activity>,
    has_ended: bool,
    upload: Option<Upload>,
    /// A response's, so that its request counts until it has ended or the client has left.
    exchange: Option<Exchange>,
}

pub struct Exchange {
    pub visit: Visit,
    /// One that can be used again after this response.
    pub connection: Option<Connection>,
    pub presence: Presence,
}

impl Relay {
    pub fn of_request(body: Incoming, activity: Arc<Activity>) -> Self {
        Self { body, activity, has_ended: false, upload: None, exchange: None }
    }

    pub fn of_response(body: Incoming, exchange: Exchange) -> Self {
        Self {
            body,
            activity: exchange.presence.activity.clone(),
            has_ended: false,
            upload: None,
            exchange: Some(exchange),
        }
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self.exchange.is_none() && self.upload.is_none() {
            self.upload = Some(Upload::new(&self.activity));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.activity.moved();
        self.has_ended = frame.is_none();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // Before the slot is freed, so that the next request finds the connection.
        if let Some(Exchange { visit, connection, .. }) = &mut self.exchange
            && (self.has_ended || self.body.is_end_stream())
            && let Some((pod, connection)) = visit.held_pod().zip(connection.take())
        {
            pod.keep(connection);
        }
    }
}
