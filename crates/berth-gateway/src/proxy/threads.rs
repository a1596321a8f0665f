//! A runtime for each core. A request's two connections stay on one thread, so no thread wakes another for it.

use std::{io, num::NonZeroUsize, thread};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

/// The threads end, with all their tasks, when this is dropped.
pub struct Threads {
    runtimes: Vec<(Handle, oneshot::Sender<()>)>,
    turn: usize,
}

impl Threads {
    pub fn start(count: NonZeroUsize) -> io::Result<Self> {
        let start = |_| {
            let (runtime, (running, stopped)) =
                (Builder::new_current_thread().enable_all().build()?, oneshot::channel());
            let handle = runtime.handle().clone();
            thread::Builder::new().name("proxy".into()).spawn(move || runtime.block_on(stopped))?;
            Ok((handle, running))
        };
        Ok(Self { runtimes: (0..count.get()).map(start).collect::<io::Result<_>>()?, turn: 0 })
    }

    /// Spawns the task on the next thread, round robin.
    pub fn spawn(&mut self, task: impl Future<Output: Send> + Send + 'static) {
        self.turn = (self.turn + 1) % self.runtimes.len();
        self.runtimes[self.turn].0.spawn(task);
    }
}
