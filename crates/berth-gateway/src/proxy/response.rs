//! A response's body, which is passed on frame by frame and holds its request's slot until it is dropped.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

use crate::{activity::InFlight, upstream::Connection, workload::Admission};

pub struct ResponseBody {
    body: Incoming,
    has_ended: bool,
    exchange: Exchange,
}

/// What a request holds until its response has ended or its client has left.
pub struct Exchange {
    pub admission: Admission,
    /// The connection to the replica, which can be used again after this response.
    pub connection: Option<Connection>,
    pub in_flight: InFlight,
}

impl ResponseBody {
    pub fn new(body: Incoming, exchange: Exchange) -> Self {
        Self { body, has_ended: false, exchange }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.exchange.in_flight.activity.note_progress();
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

impl Drop for ResponseBody {
    fn drop(&mut self) {
        // The connection goes back to the pool before the slot is freed, so that the next request finds it.
        if (self.has_ended || self.body.is_end_stream())
            && let Some(pod) = self.exchange.admission.current_pod()
            && let Some(connection) = self.exchange.connection.take()
        {
            pod.return_to_pool(connection);
        }
    }
}
