//! Spreading work over cores: whole frames when there are many, pieces of one frame when it is alone.

use std::{
    cell::Cell,
    collections::VecDeque,
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rayon::prelude::*;

/// How long a thread of a crew stays awake with nothing to do.
const PATIENCE: Duration = Duration::from_micros(500);

pub fn available() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Runs `work` on every item with `threads` threads, each with its own `State`, and hands the results to `take` in
/// order. Only a few results wait at a time. The first error from `take` ends the run.
pub fn for_each_in_order<T: Send, State: Default, R: Send>(
    items: impl IntoIterator<Item = T>,
    threads: usize,
    work: impl Fn(&mut State, T) -> R + Sync,
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let (jobs, queue) = unbounded::<(T, Sender<R>)>();
        for _ in 0..threads {
            let (queue, work) = (queue.clone(), &work);
            scope.spawn(move || {
                let mut state = State::default();
                for (item, reply) in queue {
                    let _ = reply.send(work(&mut state, item));
                }
            });
        }
        drop(queue);
        let mut items = items.into_iter();
        let mut waiting: VecDeque<Receiver<R>> = VecDeque::new();
        loop {
            for item in items.by_ref().take(3 * threads - waiting.len()) {
                let (reply, answer) = bounded(1);
                let _ = jobs.send((item, reply));
                waiting.push_back(answer);
            }
            let Some(answer) = waiting.pop_front() else { return Ok(()) };
            take(answer.recv().context("a worker thread died")?)?;
        }
    })
}

/// Lends idle cores to a frame that has the machine to itself.
pub struct Crew {
    pool: Option<rayon::ThreadPool>,
    frames: AtomicUsize,
}

impl Crew {
    pub fn new(threads: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|n| format!("crew-{n}"));
        let pool = (threads > 1).then(|| builder.build()).transpose().context("cannot start threads")?;
        Ok(Self { pool, frames: AtomicUsize::new(0) })
    }

    /// Runs one frame's work. If no other frame is being worked on, its calls to [`split`] and [`each`] use every core.
    pub fn run<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        let alone = self.frames.fetch_add(1, Ordering::Relaxed) == 0;
        let result = match &self.pool {
            Some(pool) if alone => pool.install(|| occupied(work)),
            _ => work(),
        };
        self.frames.fetch_sub(1, Ordering::Relaxed);
        result
    }
}

thread_local! {
    /// Whether this thread of a crew is leading a frame, or already lingering.
    static OCCUPIED: Cell<bool> = const { Cell::new(false) };
}

fn occupied<R>(work: impl FnOnce() -> R) -> R {
    let before = OCCUPIED.replace(true);
    let result = work();
    OCCUPIED.set(before);
    result
}

/// Keeps a helper looking for work a little longer. Waking it for each of a model's layers can take longer than the layer.
fn linger() {
    let mut last = Instant::now();
    while last.elapsed() < PATIENCE {
        match rayon::yield_now() {
            Some(rayon::Yield::Executed) => last = Instant::now(),
            _ => thread::yield_now(),
        }
    }
}

/// How many threads a [`split`] would use here.
fn lent() -> usize {
    rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads())
}

/// Calls `work` with the index of each `length` values of `output` and those values.
pub fn split<T: Send>(output: &mut [T], length: usize, work: impl Fn(usize, &mut [T]) + Sync) {
    if lent() > 1 {
        output.par_chunks_mut(length).enumerate().for_each(|(index, piece)| work(index, piece));
    } else {
        output.chunks_mut(length).enumerate().for_each(|(index, piece)| work(index, piece));
    }
}

/// Calls `work` with each number below `count`. Threads take the next number as they come free.
pub fn each(count: usize, work: impl Fn(usize) + Sync) {
    let threads = lent().min(count);
    if threads <= 1 {
        return (0..count).for_each(work);
    }
    rayon::spawn_broadcast(|_| _ = (!OCCUPIED.get()).then(|| occupied(linger)));
    let (next, leader, helping) = (AtomicUsize::new(0), rayon::current_thread_index(), AtomicUsize::new(0));
    (0..threads).into_par_iter().for_each(|_| {
        let helps = usize::from(rayon::current_thread_index() != leader);
        helping.fetch_add(helps, Ordering::Relaxed);
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&i| i < count).for_each(&work);
        helping.fetch_sub(helps, Ordering::Relaxed);
        // The leader stays awake for the helpers' last pieces too.
        let start = Instant::now();
        while helps == 0 && helping.load(Ordering::Relaxed) > 0 && start.elapsed() < PATIENCE {
            thread::yield_now();
        }
    });
}

/// Runs library code on outside input, and turns a panic in it into an error.
pub fn contain<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow::anyhow!("{}", text.unwrap_or("an internal check failed")))
    })
}

/// Locks plain data, which a holder's panic cannot have left half-changed.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Puts this thread, and those it starts, behind the line for the CPU.
pub fn give_way() {
    // On Linux a priority is a thread's own.
    let _ = rustix::process::setpriority_process(None, 15);
}
