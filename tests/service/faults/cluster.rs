//! The processes under test, and what is done to them.
//!
//! Each node, worker and database has a seeded run of faults of its own, so faults overlap.

use std::{path::PathBuf, process::Stdio};

use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{process::Child, time::sleep};

use super::{
    callers::{ADMIN, Callers, TENANT},
    worker::StubbornWorker,
    *,
};

pub const CONCURRENCY: usize = 4;
pub const KEY_CONCURRENCY: usize = 1;
pub const RATE: u32 = 20;

fn node_config() -> String {
    format!(
        "lease = '1s'
         stop_grace = '500ms'
         shutdown_grace = '200ms'
         queues.limited = {{ concurrency = {CONCURRENCY}, key_concurrency = {KEY_CONCURRENCY} }}
         queues.paced = {{ rate = {{ limit = {RATE} }} }}
         tokens.admin = {{ secret = '{ADMIN}', roles = ['admin'] }}
         tokens.tenant = {{ secret = '{TENANT}', roles = ['read'], queues = ['limited'] }}"
    )
}

/// Its result and its file both say which attempt made them.
const WORKER_CONFIG: &str = r#"
    [kinds.export]
    slots = 8
    command = ["sh", "-c", '''
        echo exporting; sleep 0.2
        printf "$TASKYARD_TASK_ID/$TASKYARD_ATTEMPT" | tee "$TASKYARD_FILES/out" >"$TASKYARD_RESULT"''']"#;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillNode,
    StopNode,
    FreezeNode,
    CutCallers,
    DelayCallers,
    BlackHoleCallers,
    CutDatabase,
    DelayDatabase,
    BlackHoleDatabase,
    LoseCommit,
    LoseReplyToCommit,
    RestartDatabase,
    KillWorker,
    FreezeWorker,
}

use Fault::*;

/// One that is listed twice is twice as likely.
const OF_NODES: &[Fault] =
    &[KillNode, KillNode, StopNode, FreezeNode, CutCallers, DelayCallers, BlackHoleCallers];
const OF_DATABASE_LINKS: &[Fault] =
    &[CutDatabase, DelayDatabase, BlackHoleDatabase, LoseCommit, LoseCommit, LoseReplyToCommit];
const OF_WORKERS: &[Fault] = &[KillWorker, FreezeWorker, FreezeWorker];

pub struct Cluster {
    pub callers: Arc<Callers>,
    pub members: Vec<Member>,
    workers: Vec<Worker>,
    server: Option<OwnServer>,
    /// Last, since the others' files are in its folder.
    _db: Database,
}

/// A node, with a proxy before it and one before its database.
pub struct Member {
    pub node: Node,
    front: Proxy,
    back: Option<Proxy>,
}

enum Worker {
    Stubborn(StubbornWorker),
    /// `taskyard worker`, with its server's URL and its file.
    Process(Box<Child>, String, PathBuf),
}

impl Cluster {
    /// `config` is added to every node's.
    pub async fn start(product: Product, config: &str) -> Self {
        let (db, server, nodes) = match product {
            Product::Sqlite => (Database::sqlite(), None, 1),
            _ => {
                let (db, server) = OwnServer::start(product).await;
                (db, Some(server), 3)
            }
        };
        let config = format!("{config}\n{}", node_config());
        let members = join_all((0..nodes).map(|_| Member::start(&db, &config))).await;
        let callers = Arc::new(Callers::new(members.iter().map(|member| member.front.address)));

        let file = db.dir().join("worker.toml");
        std::fs::write(&file, WORKER_CONFIG).unwrap();
        let processes = members.iter().cycle().take(2).map(|member| {
            let url = format!("http://{}", member.front.address);
            Worker::Process(spawn_worker(&url, &file), url, file.clone())
        });
        let stubborn = (0..3).map(|_| Worker::Stubborn(StubbornWorker::start(&callers)));
        let workers = processes.chain(stubborn).collect();
        Cluster { callers, members, workers, server, _db: db }
    }

    /// Inflicts faults until there have been `enough`, and leaves everything in working order.
    pub async fn suffer(&mut self, seed: u64, enough: &CancellationToken) {
        let mut seeds = SmallRng::seed_from_u64(seed);
        let mut plan =
            || Plan { rng: SmallRng::from_rng(&mut seeds), callers: &self.callers, enough };
        let nodes = join_all(self.members.iter_mut().map(|member| member.suffer(plan())));
        let workers = join_all(self.workers.iter_mut().map(|worker| worker.suffer(plan())));
        let (mut plan, mut pause) = (plan(), 2_000..4_000);
        let database = async {
            while let Some(server) = &mut self.server
                && plan.next(&[RestartDatabase], pause.clone()).await.is_some()
            {
                server.restart();
                pause = 15_000..30_000;
            }
        };
        tokio::join!(nodes, workers, database);
    }
}

/// One victim's run of faults.
struct Plan<'a> {
    rng: SmallRng,
    callers: &'a Arc<Callers>,
    enough: &'a CancellationToken,
}

impl Plan<'_> {
    async fn next(&mut self, faults: &[Fault], pause: std::ops::Range<u64>) -> Option<Fault> {
        self.enough.run_until_cancelled(self.wait(pause)).await?;
        let fault = *faults.choose(&mut self.rng)?;
        *self.callers.history().faults.entry(format!("{fault:?}")).or_default() += 1;
        Some(fault)
    }

    async fn wait(&mut self, milliseconds: std::ops::Range<u64>) {
        sleep(ms(self.rng.random_range(milliseconds))).await;
    }
}

impl Member {
    async fn start(db: &Database, config: &str) -> Self {
        let (db, back) = match db.product {
            Product::Sqlite => (db.clone(), None),
            _ => {
                let (db, proxy) = db.behind_proxy().await;
                (db, Some(proxy))
            }
        };
        let node = db.launch(config).start().await;
        Member { front: Proxy::start(node.address).await, node, back }
    }

    async fn suffer(&mut self, mut plan: Plan<'_>) {
        let (faults, pause) = match self.back {
            Some(_) => ([OF_NODES, OF_DATABASE_LINKS].concat(), 500..5_000),
            None => (OF_NODES.to_vec(), 100..2_000),
        };
        while let Some(fault) = plan.next(&faults, pause.clone()).await {
            let (node, front, back) = (&mut self.node, &self.front, self.back.as_ref());
            match fault {
                KillNode => node.kill().await,
                StopNode => node.terminate().await,
                FreezeNode => node.freeze(),
                CutCallers => front.cut(),
                DelayCallers => front.delay(ms(20)),
                BlackHoleCallers => front.black_hole(),
                CutDatabase => back.unwrap().cut(),
                DelayDatabase => back.unwrap().delay(ms(10)),
                BlackHoleDatabase => back.unwrap().black_hole(),
                LoseCommit => back.unwrap().cut_before("COMMIT").await,
                LoseReplyToCommit => back.unwrap().cut_after("COMMIT").await,
                RestartDatabase | KillWorker | FreezeWorker => unreachable!(),
            }
            plan.wait(if matches!(fault, FreezeNode) { 100..2_500 } else { 0..600 }).await;
            back.into_iter().chain([front]).for_each(Proxy::restore);
            match fault {
                // It does not start while its database is away.
                KillNode | StopNode => {
                    eventually("a restart", async || node.try_restart().await).await
                }
                _ => node.thaw(),
            }
        }
    }
}

impl Worker {
    async fn suffer(&mut self, mut plan: Plan<'_>) {
        const PAST_A_LEASE: std::ops::Range<u64> = 1_000..2_800;
        while let Some(fault) = plan.next(OF_WORKERS, 500..4_500).await {
            match (&mut *self, fault) {
                (Worker::Stubborn(worker), KillWorker) => {
                    *worker = StubbornWorker::start(plan.callers);
                }
                (Worker::Stubborn(worker), _) => {
                    let _frozen = worker.freezer.write().await;
                    plan.wait(PAST_A_LEASE).await;
                }
                (Worker::Process(child, url, file), KillWorker) => {
                    assert_eq!(child.try_wait().unwrap(), None, "a worker gave up");
                    *child = spawn_worker(url, file);
                }
                (Worker::Process(child, ..), _) => {
                    let pid = Pid::from_raw(child.id().unwrap() as i32).unwrap();
                    kill_process(pid, Signal::STOP).unwrap();
                    plan.wait(PAST_A_LEASE).await;
                    kill_process(pid, Signal::CONT).unwrap();
                }
            }
        }
    }
}

fn spawn_worker(url: &str, file: &std::path::Path) -> Box<Child> {
    let mut command = taskyard();
    command.args(["worker", "--server", url, "--token", ADMIN, "--config"]).arg(file);
    command.env("TMPDIR", file.parent().unwrap()).stdout(Stdio::null()).stderr(Stdio::null());
    Box::new(command.spawn().unwrap())
}
