//! `taskyard schedule`.

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use prost_types::Timestamp;

use super::{
    follow,
    lines::TaskLines,
    output, parse,
    session::{Session, all_pages},
    spec::TaskFlags,
    view,
};
use crate::proto::{
    DeleteScheduleRequest, GetScheduleRequest, ListSchedulesRequest, PutScheduleRequest, Schedule,
    ScheduleStatus, State, TaskSpec, TriggerScheduleRequest,
};

#[derive(Args)]
#[command(after_help = r#"Examples:
  taskyard schedule put nightly --cron "30 2 * * *" export '{"month": "current"}'
  taskyard schedule trigger nightly --watch"#)]
pub struct Schedules {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the schedules with their status, next run and last outcome
    List,
    /// Show a schedule's steps and next runs
    Get {
        /// The schedule
        name: String,
    },
    /// Create or replace a schedule
    Put(Box<Put>),
    /// Stop firing; the time spent paused is not made up
    Pause {
        /// The schedule
        name: String,
    },
    /// Fire again from now on
    Resume {
        /// The schedule
        name: String,
    },
    /// Fire it now, and print the id of the firing's group
    #[command(
        after_help = "Example:\n  taskyard schedule trigger nightly --due-time 2030-01-31T02:30:00Z"
    )]
    Trigger {
        /// The schedule
        name: String,
        /// Fire as this time, for a backfill; repeating one returns the same firing
        #[arg(long, value_name = "TIME", value_parser = parse::time)]
        due_time: Option<Timestamp>,
        /// Follow the firing to its end; exits 0 only if it succeeded
        #[arg(long, short)]
        watch: bool,
    },
    /// Remove a schedule that the configuration does not declare; its earlier firings stay
    Delete {
        /// The schedule
        name: String,
    },
}

#[derive(Args)]
#[command(after_help = r#"With --file each line is a step, and its id is a name for depends_on.

Examples:
  taskyard schedule put hourly --cron @hourly export '{"month": "current"}'
  taskyard schedule put nightly --cron "30 2 * * *" --time-zone Europe/Berlin --file steps.jsonl"#)]
struct Put {
    /// The schedule
    name: String,
    /// Five fields, six with leading seconds, or a nickname such as @daily
    #[arg(long)]
    cron: String,
    /// An IANA name such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Store it paused
    #[arg(long)]
    paused: bool,
    /// Fire even while the previous firing is unfinished
    #[arg(long)]
    allow_overlap: bool,
    /// Make up nothing after downtime
    #[arg(long)]
    skip_missed: bool,
    #[command(flatten)]
    steps: TaskFlags,
}

impl Put {
    async fn schedule(self) -> Result<Schedule> {
        Ok(Schedule {
            name: self.name,
            cron: self.cron,
            time_zone: self.time_zone.unwrap_or_default(),
            tasks: steps(self.steps).await?,
            paused: self.paused.then_some(true),
            allow_overlap: self.allow_overlap,
            skip_missed: self.skip_missed,
            ..Schedule::default()
        })
    }
}

async fn steps(flags: TaskFlags) -> Result<Vec<TaskSpec>> {
    let Some(file) = flags.file.clone() else { return Ok(vec![flags.spec()?]) };
    let mut lines = TaskLines::open(&file, flags.spec()?)?;
    let mut steps = Vec::new();
    while let Some(line) = lines.next().await? {
        steps.push(line.spec.map_err(|why| anyhow!("{}:{}: {why}", lines.name, line.number))?);
    }
    Ok(steps)
}

impl Schedules {
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut schedules = session.client.schedules();
        match self.action {
            Action::List => list(session).await,
            Action::Get { name } => session.show(&get(session, name).await?, show),
            Action::Put(flags) => put(session, flags.schedule().await?).await,
            Action::Pause { name } => pause(session, name, true).await,
            Action::Resume { name } => pause(session, name, false).await,
            Action::Trigger { name, due_time, watch } => {
                let request = TriggerScheduleRequest { name, due_time };
                let firing = schedules.trigger_schedule(request).await?.into_inner();
                if watch {
                    follow::to_the_end(session, &firing.task_id).await
                } else {
                    session.show(&firing, |firing| output::line(&firing.task_id))
                }
            }
            Action::Delete { name } => {
                let request = DeleteScheduleRequest { name: name.clone() };
                let reply = schedules.delete_schedule(request).await?;
                session.show(reply.get_ref(), |_| {
                    output::line(format_args!("deleted schedule {name}"))
                })
            }
        }
    }
}

async fn get(session: &Session, name: String) -> Result<Schedule> {
    let reply = session.client.schedules().get_schedule(GetScheduleRequest { name }).await?;
    Ok(reply.into_inner().schedule.unwrap_or_default())
}

async fn put(session: &Session, schedule: Schedule) -> Result<()> {
    let request = PutScheduleRequest { schedule: Some(schedule) };
    let reply = session.client.schedules().put_schedule(request).await?;
    session.show(&reply.into_inner().schedule.unwrap_or_default(), show)
}

async fn pause(session: &Session, name: String, paused: bool) -> Result<()> {
    put(session, Schedule { paused: Some(paused), ..get(session, name).await? }).await
}

async fn list(session: &Session) -> Result<()> {
    let schedules = all_pages(async |page_token| {
        let request = ListSchedulesRequest { page_size: 0, page_token };
        let page = session.client.schedules().list_schedules(request).await?.into_inner();
        Ok((page.schedules, page.next_page_token))
    });
    let header = ["NAME", "CRON", "ZONE", "STATUS", "NEXT", "LAST", "OUTCOME", "MESSAGE"];
    session.show_all(&schedules.await?, header, |schedule| {
        [
            schedule.name.clone(),
            schedule.cron.clone(),
            zone(schedule),
            status(schedule),
            view::time(schedule.next_times.first().copied()),
            view::time(schedule.last_fire_time),
            last_outcome(schedule),
            schedule.status_message.clone(),
        ]
    })
}

fn zone(schedule: &Schedule) -> String {
    if schedule.time_zone.is_empty() { "UTC".into() } else { schedule.time_zone.clone() }
}

fn status(schedule: &Schedule) -> String {
    let status = view::words(schedule.status().as_str_name(), "SCHEDULE_STATUS_");
    match schedule.status() {
        ScheduleStatus::Blocked | ScheduleStatus::Undeclared if schedule.paused() => {
            status + " (paused)"
        }
        ScheduleStatus::Blocked | ScheduleStatus::Undeclared => status,
        _ => if schedule.paused() { "paused" } else { "active" }.into(),
    }
}

fn last_outcome(schedule: &Schedule) -> String {
    match schedule.last_outcome() {
        State::Unspecified => String::new(),
        outcome => view::words(outcome.as_str_name(), "STATE_"),
    }
}

fn show(schedule: &Schedule) -> Result<()> {
    let flag = |set: bool| if set { "true".into() } else { String::new() };
    let settings = [
        ("name", schedule.name.clone()),
        ("cron", schedule.cron.clone()),
        ("time_zone", zone(schedule)),
        ("status", status(schedule)),
        ("status_message", schedule.status_message.clone()),
        ("allow_overlap", flag(schedule.allow_overlap)),
        ("skip_missed", flag(schedule.skip_missed)),
        ("last", view::time(schedule.last_fire_time)),
        ("last_task", schedule.last_task_id.clone()),
        ("last_outcome", last_outcome(schedule)),
    ];
    let next = schedule.next_times.iter().map(|time| ("next", view::time(Some(*time))));
    output::fields(settings.into_iter().chain(next))?;
    output::line("")?;
    let steps = schedule.tasks.iter().map(|step| {
        let payload = view::or_blank(step.payload.as_ref(), view::payload);
        [step.id.clone(), step.kind.clone(), step.depends_on.join(", "), payload]
    });
    output::table(Some(["STEP", "KIND", "AFTER", "PAYLOAD"]), steps)
}
