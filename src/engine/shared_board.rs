//! The board, lent to readers only as it stood after a commit.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use tokio::sync::{OwnedRwLockWriteGuard, RwLock, RwLockReadGuard};

use crate::model::Board;

#[derive(Default)]
pub struct SharedBoard(Arc<RwLock<Guarded>>);

#[derive(Default)]
struct Guarded {
    board: Board,
    is_committed: bool,
}

impl SharedBoard {
    /// Waits out any commit under way, and gives nothing if the last one failed.
    pub async fn read(&self) -> Option<RwLockReadGuard<'_, Board>> {
        let guarded = self.0.read().await;
        RwLockReadGuard::try_map(guarded, |it| it.is_committed.then_some(&it.board)).ok()
    }

    pub async fn edit(&self) -> BoardEdit {
        let mut guarded = self.0.clone().write_owned().await;
        guarded.is_committed = false;
        BoardEdit(guarded)
    }
}

/// The writer's hold on the board. Dropped without [`publish`](Self::publish), as by an error or a
/// panic, it leaves readers no board until the next is published.
pub struct BoardEdit(OwnedRwLockWriteGuard<Guarded>);

impl BoardEdit {
    /// Says that the board equals what the database holds.
    pub fn publish(mut self) {
        self.0.is_committed = true;
    }
}

impl Deref for BoardEdit {
    type Target = Board;

    fn deref(&self) -> &Board {
        &self.0.board
    }
}

impl DerefMut for BoardEdit {
    fn deref_mut(&mut self) -> &mut Board {
        &mut self.0.board
    }
}
