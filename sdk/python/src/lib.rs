//! `taskyard._native`, which `taskyard/_native.pyi` describes.
//!
//! No thread of Rust's ever takes the GIL. Python either waits for a call, or reads a mailbox.

mod attempt;
mod call;
mod channel;
mod child;
mod connection;
mod pool;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::{ffi::OsString, sync::Arc};

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        attempt::Attempt,
        call::{Call, Mailbox},
        channel::{Channel, die_with_parent},
        connection::{Connection, Feed, Template},
        pool::Pool,
        worker::Worker,
    };

    #[pymodule_export]
    const PAYLOAD_BYTES: usize = taskyard_sdk::limits::PAYLOAD_BYTES;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run_cli(py: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| taskyard_sdk::run_cli(launcher, arguments))
    }

    #[pyclass(frozen)]
    struct Server(Arc<taskyard_sdk::TestServer>);

    #[pymethods]
    impl Server {
        #[staticmethod]
        fn start(config: String) -> Call {
            Call::new(async { Ok(Server(taskyard_sdk::TestServer::start(config).await?.into())) })
        }

        #[getter]
        fn address(&self) -> &str {
            &self.0.address
        }

        fn stop(&self) -> Call {
            Call::infallible(self.0.stop())
        }
    }
}
