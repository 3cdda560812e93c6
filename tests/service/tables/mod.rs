//! The tables that people read with SQL, and share with their applications.

mod damage;
mod manual;
mod poolers;
mod rights;
mod space;
mod views;

use crate::support::*;

const VIEWS: [&str; 3] = ["taskyard_tasks", "taskyard_queues", "taskyard_schedules"];

const SCHEDULE: &str = "[schedules.nightly]\ncron = '30 2 * * *'\ntasks = [{ kind = 'echo' }]\n";
