//! Tasks whose ids are local names: a schedule's steps, and a spawn's children.

use std::collections::BTreeSet;

use super::{Draft, Refusal, graph::Waits};

/// A step with no id goes by its position.
fn name(index: usize, step: &Draft) -> String {
    match &*step.spec.id {
        "" => (index + 1).to_string(),
        name => name.to_owned(),
    }
}

/// Refuses steps that could never all run. They are the request's `field`.
pub fn check(steps: &[Draft], field: &str) -> Result<(), Refusal> {
    let mut names = BTreeSet::new();
    for (index, step) in steps.iter().enumerate() {
        if !names.insert(name(index, step)) {
            let problem = format!("step {:?} is named twice", name(index, step));
            return Err(Refusal::invalid(format!("{field}[{index}].id"), problem));
        }
        if step.spec.unique.is_some() {
            let problem = "cannot be set on a task that has a parent";
            return Err(Refusal::invalid(format!("{field}[{index}].unique"), problem));
        }
    }
    let mut waits = Waits::default();
    for (index, step @ Draft { spec, .. }) in steps.iter().enumerate() {
        if let Some(missing) = spec.references().find(|step| !names.contains(*step)) {
            return Err(Refusal::TaskNotFound(missing.to_owned()));
        }
        let name = name(index, step);
        spec.depends_on.iter().for_each(|step| waits.add(&name, step));
        waits.add(&spec.parent_id, &name);
    }
    waits.check(|_| true)
}

/// Makes steps children of `parent`, each with the id `<prefix>:<name>` and the label `step`.
pub fn under(
    parent: &str,
    prefix: &str,
    steps: impl IntoIterator<Item = Draft>,
) -> impl Iterator<Item = Draft> {
    steps.into_iter().enumerate().map(move |(index, mut step)| {
        let name = name(index, &step);
        let spec = &mut step.spec;
        spec.id = format!("{prefix}:{name}").into();
        spec.depends_on.iter_mut().for_each(|other| *other = format!("{prefix}:{other}"));
        spec.parent_id = match spec.parent_id.as_str() {
            "" => parent.to_owned(),
            other => format!("{prefix}:{other}"),
        };
        spec.labels.insert("step".to_owned(), name);
        step
    })
}
