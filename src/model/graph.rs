//! Finds tasks that would wait for each other for ever.

use foldhash::HashMap;

use super::{Name, Refusal};

/// Who waits for whom: a task for its dependencies, and a parent for its children.
#[derive(Default)]
pub struct Waits {
    numbers: HashMap<Name, usize>,
    ids: Vec<Name>,
    edges: Vec<Vec<usize>>,
}

impl Waits {
    pub fn add(&mut self, waiter: &str, awaited: &str) {
        let (waiter, awaited) = (self.number(waiter), self.number(awaited));
        self.edges[waiter].push(awaited);
    }

    fn number(&mut self, id: &str) -> usize {
        self.numbers.get(id).copied().unwrap_or_else(|| {
            self.ids.push(id.into());
            self.edges.push(Vec::new());
            self.numbers.insert(id.into(), self.ids.len() - 1);
            self.ids.len() - 1
        })
    }

    /// Refuses a cycle, naming those of its tasks that `may_name` allows.
    pub fn check(mut self, may_name: impl Fn(&str) -> bool) -> Result<(), Refusal> {
        let mut on_path = vec![false; self.ids.len()];
        // A depth-first walk that uses up each edge, with its own stack since chains are long.
        for root in 0..self.ids.len() {
            let mut path = vec![root];
            while let Some(&task) = path.last() {
                on_path[task] = true;
                match self.edges[task].pop() {
                    Some(next) if on_path[next] => {
                        let cycle = path.iter().skip_while(|&&task| task != next).chain([&next]);
                        let ids = cycle
                            .map(|&task| &*self.ids[task])
                            .map(|id| if may_name(id) { id } else { "…" });
                        return Err(Refusal::Cycle(shorten(ids.collect()).join(" → ")));
                    }
                    Some(next) => path.push(next),
                    None => {
                        on_path[task] = false;
                        path.pop();
                    }
                }
            }
        }
        Ok(())
    }
}

/// An error must fit in a header.
fn shorten(mut ids: Vec<&str>) -> Vec<&str> {
    if ids.len() > 8 {
        ids.splice(5..ids.len() - 2, ["…"]);
    }
    ids
}
