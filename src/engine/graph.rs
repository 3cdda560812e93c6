//! Finds the tasks around one: its dependencies, dependents, parent and children, and theirs.

use foldhash::HashSet;

use super::{Engine, Result, View, read};
use crate::{
    model::{Scope, Seq, Tag, Task},
    store::Detail,
};

/// The `limit` nearest in the order in which they were submitted, and whether any was left out. It
/// takes two queries for each step away from the task.
pub async fn around(
    engine: &Engine,
    id: &str,
    scope: &Scope,
    limit: usize,
) -> Result<(Vec<View>, bool)> {
    let mut found = vec![read::find(engine, id, scope, Detail::Brief).await?];
    let (mut seen, mut visited, mut is_partial) = (HashSet::from_iter([found[0].seq]), 0, false);
    while visited < found.len() && found.len() <= limit {
        let (mut seqs, mut tags) = (Vec::new(), Vec::new());
        for task in &found[visited..] {
            seqs.extend(task.definition.dependencies.iter().chain(&task.definition.parent));
            tags.extend(task.has_dependents().then(|| Tag::dependents_of(task.seq)));
            // Some of very many children would say little, and crowd out all else.
            match task.children() {
                Some(counts) if counts.total() >= limit as u64 => is_partial = true,
                Some(_) => tags.push(Tag::children_of(task.id())),
                None => {}
            }
        }
        visited = found.len();
        let tagged = engine.node.store.reader().tagged(&tags, 2 * limit).await?;
        is_partial |= tagged.len() == 2 * limit;
        let new = seqs.iter().chain(&tagged).filter(|seq| !seen.contains(*seq)).copied();
        let mut new: Vec<Seq> = HashSet::from_iter(new).into_iter().collect();
        new.sort_unstable();
        is_partial |= new.len() > 2 * limit;
        new.truncate(2 * limit);

        // Children are found by their parent's id, which an earlier task may have had.
        let is_related = |task: &Task| {
            let mut above = task.definition.dependencies.iter().chain(&task.definition.parent);
            above.any(|seq| seen.contains(seq)) || seqs.contains(&task.seq)
        };
        let mut tasks = read::tasks(engine, &new, Detail::Brief).await?;
        tasks.retain(|task| scope.sees(task) && is_related(task));
        tasks.sort_unstable_by_key(|task| task.seq);
        seen.extend(tasks.iter().map(|task| task.seq));
        found.extend(tasks);
    }
    is_partial |= found.len() > limit;
    found.truncate(limit);
    found.sort_unstable_by_key(|task| task.seq);
    Ok((read::views(engine, found).await?, is_partial))
}
