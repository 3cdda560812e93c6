//! Hands items to an event loop, with one wake-up for any number of them.

use std::sync::{Mutex, PoisonError};

pub struct Mailbox<T> {
    items: Mutex<Vec<T>>,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl<T> Mailbox<T> {
    /// `wake` is called, on any thread, for the first item after each [`take`](Self::take).
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Mailbox { items: Mutex::default(), wake: Box::new(wake) }
    }

    pub fn post(&self, item: T) {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        items.push(item);
        if items.len() == 1 {
            drop(items);
            (self.wake)();
        }
    }

    /// Everything that was posted, in order.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.items.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
