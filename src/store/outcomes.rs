//! Reads tasks' states and failures from the status table's columns alone, which is several times
//! quicker than reading the tasks.

use foldhash::HashSet;
use sea_orm::{
    EntityTrait, QueryFilter, QuerySelect,
    sea_query::{Expr, Func},
};

use super::{
    db::{Db, LIST_VALUES, Result},
    entities::{
        failure,
        task_status::{Column, Entity},
    },
};
use crate::model::{Failure, FailureReason, IndexKey, Seq, Time, failure_group::DECISIVE_CHARS};

pub struct Outcome {
    pub seq: Seq,
    pub index_key: IndexKey,
    pub ended: Option<Time>,
    /// Its message is exact, but for NUL, only if the database holds all of Unicode.
    pub failure: Option<Failure>,
}

type Row = (i64, i64, Option<i64>, Option<String>, Option<String>);

fn outcome((seq, index_key, ended, reason, message): Row) -> Outcome {
    let reason = FailureReason::ALL.into_iter().find(|(_, name)| Some(*name) == reason.as_deref());
    let failure = reason.map(|(reason, _)| Failure::new(reason, message.unwrap_or_default()));
    Outcome { seq: Seq(seq), index_key: IndexKey(index_key), ended: ended.map(Time), failure }
}

impl Db {
    /// As [`outcomes`](Self::outcomes), for tasks that have mostly failed, with enough of each message
    /// to tell its group.
    pub async fn failures(&self, seqs: &[Seq]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::with_capacity(seqs.len());
        for seqs in seqs.chunks(LIST_VALUES) {
            let among = self.among(failure::Column::Seq, seqs.iter().map(|seq| seq.0));
            let rows = failure::Entity::find().filter(among).into_tuple().all(self).await?;
            outcomes.extend(rows.into_iter().map(outcome));
        }
        let found: HashSet<Seq> = outcomes.iter().map(|it| it.seq).collect();
        let rest: Vec<Seq> = seqs.iter().copied().filter(|seq| !found.contains(seq)).collect();
        outcomes.append(&mut self.outcomes(&rest, DECISIVE_CHARS as i32).await?);
        Ok(outcomes)
    }

    /// Those of these tasks that exist, in any order, with the first `chars` of each failure's message.
    pub async fn outcomes(&self, seqs: &[Seq], chars: i32) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::with_capacity(seqs.len());
        for seqs in seqs.chunks(LIST_VALUES) {
            let start = [Expr::col(Column::FailureMessage), Expr::val(1), Expr::val(chars)];
            let select = Entity::find()
                .select_only()
                .columns([Column::Seq, Column::IndexKey, Column::EndTime, Column::FailureReason])
                .expr_as(Func::cust("substr").args(start), "message")
                .filter(self.among(Column::Seq, seqs.iter().map(|seq| seq.0)));
            outcomes.extend(select.into_tuple().all(self).await?.into_iter().map(outcome));
        }
        Ok(outcomes)
    }
}
