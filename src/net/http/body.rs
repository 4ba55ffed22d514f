//! The body of a response, as its chunks arrive.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use reqwest::Body;
use tokio::sync::mpsc;

use super::pool::Lease;
use crate::net::error::Error;

/// Chunks that have arrived together are passed on as one, up to about this size.
const MAX_MERGED_BYTES: usize = 64 << 10;

type FrameResult = Result<Frame<Bytes>, Error>;

pub struct ResponseBody {
    source: Source,
    _lease: Lease,
}

enum Source {
    Direct(Body),
    Merged(mpsc::Receiver<FrameResult>),
}

impl ResponseBody {
    pub(super) fn new(body: Body, lease: Lease) -> ResponseBody {
        ResponseBody { source: Source::Direct(body), _lease: lease }
    }

    /// A body whose chunks are merged if they arrive together. They then share one write to the disk and to a client.
    pub(super) fn merged(body: Body, lease: Lease) -> ResponseBody {
        let (sender, receiver) = mpsc::channel(1);
        // The connection hands over one chunk at a time. That takes no system call between two tasks of the runtime,
        // as it would with the caller's local task.
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                _ = merge(body, &sender) => {}
            }
        });
        ResponseBody { source: Source::Merged(receiver), _lease: lease }
    }

    /// The next bytes or trailers. This method is cancel safe.
    pub async fn frame(&mut self) -> Option<FrameResult> {
        match &mut self.source {
            Source::Direct(body) => Some(body.frame().await?.map_err(Error::from)),
            Source::Merged(frames) => frames.recv().await,
        }
    }

    /// The next bytes. This method is cancel safe.
    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.frame().await {
            if let Ok(chunk) = frame?.into_data() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Whether all the bytes that the head announced have been read.
    pub(super) fn is_complete(&self) -> bool {
        matches!(&self.source, Source::Direct(body) if body.size_hint().exact() == Some(0))
    }
}

/// Passes a body on until it ends, or until nobody receives it.
async fn merge(mut body: Body, sender: &mpsc::Sender<FrameResult>) -> Result<(), mpsc::error::SendError<FrameResult>> {
    let mut merged = Vec::new();
    loop {
        let frame = match available(&mut body, merged.len()).await {
            Some(frame) => frame,
            None => {
                send_merged(&mut merged, sender).await?;
                body.frame().await
            }
        };
        match frame {
            Some(Ok(frame)) => merged.extend_from_slice(frame.data_ref().map_or(&[], |chunk| chunk)),
            Some(Err(error)) => {
                send_merged(&mut merged, sender).await?;
                return sender.send(Err(error.into())).await;
            }
            None => return send_merged(&mut merged, sender).await,
        }
    }
}

/// What comes next in a body, if that has arrived and there is room to merge it.
async fn available(body: &mut Body, merged_bytes: usize) -> Option<Option<reqwest::Result<Frame<Bytes>>>> {
    if merged_bytes >= MAX_MERGED_BYTES {
        return None;
    }
    if let Some(frame) = body.frame().now_or_never() {
        return Some(frame);
    }
    let_ready_tasks_run().await;
    body.frame().now_or_never()
}

async fn send_merged(
    merged: &mut Vec<u8>,
    sender: &mpsc::Sender<FrameResult>,
) -> Result<(), mpsc::error::SendError<FrameResult>> {
    if merged.is_empty() {
        return Ok(());
    }
    sender.send(Ok(Frame::data(std::mem::take(merged).into()))).await
}

/// Unlike tokio's `yield_now`, this does not wait for the sockets to be polled, which is a system call.
async fn let_ready_tasks_run() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
