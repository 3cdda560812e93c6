//! The socket between a worker and one of its processes, and that process's end of it.
//!
//! A frame is its length, and then words, each with its own. The worker sends the setup, and the
//! process answers `ready`. After that each job is the kind's number, and then each attempt's
//! payload and trace context. The process sends `tell` or `ask`, an attempt's place in the job, and
//! a request. An `ask` gets one word back, or the three of an error.

use std::{
    io::{self, BufReader, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use pyo3::{exceptions::PyRuntimeError, prelude::*, types::PyTuple};
use rustix::process::{Pid, Signal, getppid, kill_current_process_group};
use taskyard_sdk::Error;

use crate::{
    attempt::{malformed, number, text, words},
    call::exception,
};

const PARENT_INTERVAL: Duration = Duration::from_millis(100);

pub fn encode<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut frame = Vec::with_capacity(512);
    frame.put_u64(0);
    for word in words {
        frame.put_u64(word.len() as u64);
        frame.put_slice(word);
    }
    let length = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&length.to_be_bytes());
    frame
}

/// The words of a frame, less its length.
pub fn decode(mut body: Bytes) -> io::Result<Vec<Bytes>> {
    let mut words = Vec::new();
    while !body.is_empty() {
        let length = body.try_get_u64().ok().filter(|length| *length <= body.len() as u64);
        words.push(body.split_to(length.ok_or(io::ErrorKind::InvalidData)? as usize));
    }
    Ok(words)
}

/// The process's end, which it is given as its standard input.
#[pyclass(frozen)]
pub struct Channel {
    socket: Mutex<BufReader<UnixStream>>,
    owner: u32,
    /// Counts jobs, so that a thread which outlives its task cannot speak for the next.
    job: AtomicU64,
}

impl Channel {
    /// Sends a request about an attempt and, for `ask`, reads the answer. Gives nothing if the job
    /// is over, or this is a fork of the process.
    fn exchange(
        &self,
        mode: &str,
        job: u64,
        place: usize,
        request: &[Bytes],
    ) -> io::Result<Option<Vec<Bytes>>> {
        let is_current = || self.job.load(SeqCst) == job;
        if !is_current() || process::id() != self.owner {
            return Ok(None);
        }
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        if !is_current() {
            return Ok(None);
        }
        let place = place.to_string();
        let head = [mode.as_bytes(), place.as_bytes()];
        socket
            .get_ref()
            .write_all(&encode(head.into_iter().chain(request.iter().map(|it| &it[..]))))?;
        (mode == "ask").then(|| read(&mut socket)).transpose()
    }
}

fn read(socket: &mut BufReader<UnixStream>) -> io::Result<Vec<Bytes>> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u64::from_be_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    decode(body.into())
}

#[pymethods]
impl Channel {
    #[new]
    fn new() -> PyResult<Channel> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let socket = Mutex::new(BufReader::new(socket));
        Ok(Channel { socket, owner: process::id(), job: AtomicU64::new(0) })
    }

    /// Ends the present job by sending these frames, and waits for the next one's number and words.
    /// Gives nothing once the worker has no more.
    fn next(
        &self,
        py: Python<'_>,
        frames: Vec<Bound<'_, PyTuple>>,
    ) -> PyResult<Option<(u64, Vec<String>)>> {
        let mut last = Vec::new();
        for frame in frames {
            last.extend(encode(words(&frame)?.iter().map(|word| &word[..])));
        }
        let job = self.job.fetch_add(1, SeqCst) + 1;
        let next = py.detach(|| {
            let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
            socket.get_ref().write_all(&last)?;
            read(&mut socket)
        });
        Ok(next.ok().map(|words| (job, words.iter().map(|word| text(word)).collect())))
    }

    #[pyo3(signature = (job, place, *request))]
    fn tell(
        &self,
        py: Python<'_>,
        job: u64,
        place: usize,
        request: &Bound<'_, PyTuple>,
    ) -> PyResult<()> {
        let request = words(request)?;
        Ok(py.detach(|| self.exchange("tell", job, place, &request)).map(drop)?)
    }

    #[pyo3(signature = (job, place, *request))]
    fn ask(
        &self,
        py: Python<'_>,
        job: u64,
        place: usize,
        request: &Bound<'_, PyTuple>,
    ) -> PyResult<String> {
        let request = words(request)?;
        match py.detach(|| self.exchange("ask", job, place, &request))?.as_deref() {
            None => Err(PyRuntimeError::new_err("the attempt has ended, or is another process's")),
            Some([answer]) => Ok(text(answer)),
            Some([message, code, reason]) => {
                let code = number(code).map_err(exception)?;
                Err(exception(Error {
                    message: text(message),
                    code,
                    reason: text(reason),
                    retry_after: None,
                }))
            }
            Some(_) => Err(exception(malformed())),
        }
    }
}

/// Kills this process, which leads a group, and all that it started, once `parent` has gone. The
/// thread needs no GIL, so nothing that Python is doing can hold it up.
#[pyfunction]
pub fn die_with_parent(parent: i32) {
    thread::spawn(move || {
        while getppid() == Pid::from_raw(parent) {
            thread::sleep(PARENT_INTERVAL);
        }
        let _ = kill_current_process_group(Signal::KILL);
    });
}
