//! The client's end of a connection to a [`Node`].

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::task::AtomicWaker;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Sleep,
};

use crate::{
    env::{self, Instant},
    testing::memory::{
        instance::SessionId,
        node::{Node, State},
    },
};

/// A byte stream to an in-process server. A write never waits, and runs the commands that it completes.
#[derive(Debug)]
pub struct Connection {
    node: Node,
    session: SessionId,
    reader: Arc<AtomicWaker>,
    timer: Option<Pin<Box<Sleep>>>,
}

enum Read {
    /// Bytes were read, or the stream has ended.
    Done,
    /// There may be something after this long, though nobody wakes the reader.
    After(Duration),
    Idle,
}

impl Connection {
    pub(crate) fn new(node: Node, session: SessionId, reader: Arc<AtomicWaker>) -> Self {
        Self { node, session, reader, timer: None }
    }

    /// It fails once the server has closed the connection.
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.node.change(|state, now| {
            let pipe = state.pipes.get_mut(&self.session).ok_or(io::ErrorKind::BrokenPipe)?;
            pipe.input.extend_from_slice(bytes);
            state.serve(self.session, now);
            Ok(())
        })
    }

    fn read(&self, state: &mut State, now: Instant, buffer: &mut ReadBuf<'_>) -> Read {
        state.settle(now);
        let Some(pipe) = state.pipes.get_mut(&self.session) else { return Read::Done };
        let room = buffer.remaining();
        while let Some(chunk) = pipe.output.front_mut().filter(|chunk| chunk.due <= now) {
            let length = chunk.bytes.len().min(buffer.remaining());
            buffer.put_slice(&chunk.bytes[..length]);
            chunk.bytes.drain(..length);
            if !chunk.bytes.is_empty() {
                return Read::Done;
            }
            pipe.output.pop_front();
        }
        match (pipe.output.front(), state.instance.blocked_until(self.session)) {
            _ if buffer.remaining() < room => Read::Done,
            (Some(chunk), _) => Read::After(chunk.due - now),
            (None, Some(end)) => Read::After(end.saturating_sub(state.wall.read(now))),
            (None, None) => Read::Idle,
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.reader.register(context.waker());
        loop {
            self.timer = None;
            match self.node.change(|state, now| self.read(state, now, buffer)) {
                Read::Done => return Poll::Ready(Ok(())),
                Read::Idle => return Poll::Pending,
                Read::After(pause) => {
                    ready!(self.timer.insert(Box::pin(env::sleep(pause))).as_mut().poll(context));
                }
            }
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.send(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.node.change(|state, _| state.close(self.session));
        Poll::Ready(Ok(()))
    }
}

impl Drop for Connection {
    /// It may run outside its runtime, so it must not read the clock.
    fn drop(&mut self) {
        let mut state = self.node.state.lock();
        state.instance.close(self.session);
        state.pipes.remove(&self.session);
    }
}
