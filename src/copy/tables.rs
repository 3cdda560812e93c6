//! Copies the tables that only the service writes. Records go as they are, so even a damaged one is kept.

use anyhow::Result;
use sea_orm::{EntityTrait, PaginatorTrait};

use super::{Source, pages::Pages};
use crate::store::{
    Store,
    entities::{
        alias, commit, failure, firing, history, inbox, log, metadata, queue, schedule, secret,
        tag, task_spec, task_status,
    },
    rows::{self, Charset},
    write::{Connection, Row, Rows},
};

/// Removes what a service with no tasks, or an unfinished copy, has left.
pub async fn empty(target: &Store) -> Result<()> {
    let db = target.connection();
    macro_rules! empty {
        ($($table:ident),*) => { $($table::Entity::delete_many().exec(&db).await?;)* };
    }
    empty!(commit, task_spec, task_status, tag, log, alias, failure, inbox);
    empty!(queue, schedule, firing, history, metadata, secret);
    Ok(())
}

/// Gives the number of tasks.
pub async fn copy(
    source: &Source<'_>,
    target: &Store,
    progress: &(impl Fn(u64, u64) + Sync),
) -> Result<u64> {
    let db = source.store.connection();
    let (tasks, tags, logs) = futures::try_join!(
        task_spec::Entity::find().count(&db),
        tag::Entity::find().count(&db),
        log::Entity::find().count(&db),
    )?;
    progress(0, tasks);
    // A task is in several tables, so it is their rows that tell how far the copy is.
    let (all, mut done) = ((2 * tasks + tags + logs).max(1), 0);
    let mut count = |rows| {
        done = all.min(done + rows);
        progress((u128::from(done) * u128::from(tasks) / u128::from(all)) as u64, tasks);
    };
    let mut copier = Copier { source, target, count: &mut count };
    copier.table::<task_spec::Entity>(fit_spec).await?;
    copier.table::<task_status::Entity>(fit_status).await?;
    copier.table::<tag::Entity>(|row, _| row).await?;
    copier.table::<log::Entity>(|row, _| row).await?;
    copier.table::<alias::Entity>(|row, _| row).await?;
    copier
        .table::<failure::Entity>(|row, to| failure::Model { cause: to.fit(row.cause), ..row })
        .await?;
    copier.table::<queue::Entity>(|row, _| row).await?;
    copier.table::<schedule::Entity>(|row, _| row).await?;
    copier.table::<firing::Entity>(|row, _| row).await?;
    copier.table::<history::Entity>(|row, _| row).await?;
    copier.table::<metadata::Entity>(|row, _| row).await?;
    copier.table::<secret::Entity>(|row, _| row).await?;
    Ok(tasks)
}

struct Copier<'a> {
    source: &'a Source<'a>,
    target: &'a Store,
    count: &'a mut (dyn FnMut(u64) + Send),
}

impl Copier<'_> {
    /// Reads each page while the one before is written.
    async fn table<E>(&mut self, fit: fn(E::Model, Charset) -> E::Model) -> Result<()>
    where
        E: EntityTrait<Model: Row + Send + 'static>,
    {
        let (mut pages, charset) =
            (Pages::new(self.source.store, E::find()), self.target.charset());
        let (mut connection, mut page) = (Connection::new(self.target), pages.next().await?);
        while !page.is_empty() {
            let length = page.len() as u64;
            let rows = move || vec![Rows::insert(page.into_iter().map(|row| fit(row, charset)))];
            let (written, read, unchanged) =
                futures::join!(connection.fill(rows), pages.next(), self.source.check_unchanged());
            unchanged?;
            (connection, page) = (written?, read?);
            (self.count)(length);
        }
        Ok(())
    }
}

fn fit_spec(mut row: task_spec::Model, charset: Charset) -> task_spec::Model {
    fit_text([&mut row.task_key, &mut row.title, &mut row.labels], charset);
    fit_payload(&mut row.payload, &mut row.payload_record, charset);
    row
}

fn fit_status(mut row: task_status::Model, charset: Charset) -> task_status::Model {
    fit_text([&mut row.progress_message, &mut row.failure_message], charset);
    fit_payload(&mut row.result, &mut row.result_record, charset);
    row
}

fn fit_text<const N: usize>(columns: [&mut Option<String>; N], charset: Charset) {
    for column in columns {
        *column = column.take().map(|text| charset.fit(text));
    }
}

/// Moves the text between its column and its record, as the target can or cannot hold it.
fn fit_payload(text: &mut Option<String>, record: &mut Option<Vec<u8>>, charset: Charset) {
    if text.is_some() && charset == Charset::UNICODE {
        return;
    }
    match rows::join(text.clone(), record.clone()) {
        Some(payload) => (*text, *record) = charset.split(&payload),
        None => fit_text([text], charset),
    }
}
