//! What a worker may read of the tasks that it runs: their dependencies and children.

use std::{collections::BTreeSet, sync::Arc};

use super::Caller;
use crate::{
    config::Role,
    engine::{Engine, read},
    model::{Core, Filter, Refusal, Scope, Task},
    proto::HIDDEN,
    store::{Detail, Order},
};

async fn find(engine: &Engine, id: &str) -> Result<Option<Arc<Task>>, Refusal> {
    match read::find(engine, id, &Scope::default(), Detail::Brief).await {
        Err(Refusal::TaskNotFound(_)) => Ok(None),
        task => task.map(Some),
    }
}

fn out_of_reach() -> Refusal {
    Refusal::NotAllowed("the task needs one that is outside this token's queues".into())
}

impl Caller {
    /// Lets a caller whose only role is `work` read a task only if that is an input of one that it
    /// runs.
    pub async fn check_input(&self, engine: &Engine, id: &str) -> Result<(), Refusal> {
        if id == HIDDEN {
            return Err(out_of_reach());
        } else if !self.reads_only_inputs() {
            return Ok(());
        }
        match find(engine, id).await? {
            Some(task) if read::is_input_for(engine, &self.name, &task).await? => {
                self.scope.sees(&task).then_some(()).ok_or_else(out_of_reach)
            }
            _ => Err(self.lacks(Role::Read)),
        }
    }

    /// The same check for a listing, which must be of such a task's children. No worker is given
    /// only some of those, since its task would succeed on part of its input.
    pub async fn check_listing(&self, engine: &Engine, filter: &Filter) -> Result<(), Refusal> {
        let may_miss_some = self.has(Role::Work) && self.scope.queues.is_some();
        if !self.reads_only_inputs() && !may_miss_some {
            return Ok(());
        }
        let runs_the_parent = match &filter.parent_id {
            Some(id) if let Some(parent) = find(engine, id).await? => {
                read::running_for(engine, &self.name).await?.contains(&parent.seq)
            }
            _ => false,
        };
        if !runs_the_parent && self.reads_only_inputs() {
            return Err(self.lacks(Role::Read));
        }
        if runs_the_parent && may_miss_some && self.misses_any(engine, filter).await? {
            return Err(out_of_reach());
        }
        Ok(())
    }

    async fn misses_any(&self, engine: &Engine, filter: &Filter) -> Result<bool, Refusal> {
        let names = |core: &Core| core.metadata.queues.keys().map(|it| it.to_string()).collect();
        let mut others: BTreeSet<String> = engine.inspect(names).await?;
        others.retain(|name| !self.scope.has_queue(name));
        let elsewhere = Scope { queues: Some(others.into()), grant: None };
        Ok(!read::list(engine, filter.clone(), &elsewhere, (Order::NewestFirst, None), 1)
            .await?
            .0
            .is_empty())
    }
}
