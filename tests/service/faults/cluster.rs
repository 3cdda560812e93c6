//! The processes under test: nodes, workers and a database server.

use std::process::Stdio;

use futures::future::join_all;
use rand::{SeedableRng, rngs::SmallRng};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::{
    callers::{ADMIN, Callers, TENANT},
    failover::fail_over,
    member::Member,
    plan::{Fault::*, OF_DATABASES, OF_WORKERS, Plan},
    worker::StubbornWorker,
    *,
};

pub const CONCURRENCY: usize = 4;
pub const KEY_CONCURRENCY: usize = 1;
/// The key of `limited` that has settings of its own, and its concurrency.
pub const FAVOURED: (&str, usize) = ("k0", 2);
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

pub struct Cluster {
    pub callers: Arc<Callers>,
    pub members: Vec<Member>,
    workers: Vec<Worker>,
    server: Option<OwnServer>,
    /// Last, since the others' files are in its folder.
    db: Database,
}

enum Worker {
    Stubborn(StubbornWorker),
    /// With the command that starts it again.
    Process(Box<(Child, Command)>),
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
        set_up_queues(&members[0].node.with_token(ADMIN)).await;

        let file = db.dir().join("worker.toml");
        std::fs::write(&file, WORKER_CONFIG).unwrap();
        let own = [(); 2].map(|()| {
            let mut command = taskyard();
            command.args(["worker", "--config"]).arg(&file);
            command
        });
        let commands = own.into_iter().chain(packages::workers(db.dir()));
        let processes = commands.zip(members.iter().cycle()).map(|(mut command, member)| {
            let url = format!("http://{}", member.front.address);
            command
                .env("TASKYARD_SERVER", url)
                .env("TASKYARD_TOKEN", ADMIN)
                .env("TMPDIR", db.dir());
            command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
            Worker::Process(Box::new((command.spawn().unwrap(), command)))
        });
        let stubborn = (0..3).map(|_| Worker::Stubborn(StubbornWorker::start(&callers)));
        let workers = processes.chain(stubborn).collect();
        Cluster { callers, members, workers, server, db }
    }

    /// Inflicts faults until there have been `enough`, and leaves everything in working order.
    pub async fn suffer(&mut self, seed: u64, enough: &CancellationToken) {
        let mut seeds = SmallRng::seed_from_u64(seed);
        let mut plan =
            || Plan { rng: SmallRng::from_rng(&mut seeds), callers: &self.callers, enough };
        let nodes = join_all(self.members.iter_mut().map(|member| member.suffer(plan())));
        let workers = join_all(self.workers.iter_mut().map(|worker| worker.suffer(plan())));
        let (mut plan, folder) =
            (plan(), self.db.dir().join(format!("{:?}", self.db.product).to_lowercase()));
        let database = async {
            let Some(server) = &mut self.server else { return };
            // The first held commit must arrive before an outage of the database could hide it.
            while self.callers.history().takeovers == 0 && plan.pause(50..100).await {}
            let (mut faults, mut pause) = (&[FailOver][..], 2_500..3_000);
            while plan.pause(pause).await {
                match plan.choose(faults) {
                    FailOver => fail_over(server, &folder, &self.callers).await,
                    _ => server.restart(),
                }
                (faults, pause) = (OF_DATABASES, 15_000..30_000);
            }
        };
        tokio::join!(nodes, workers, database);
    }
}

async fn set_up_queues(api: &Api) {
    api.set_queue("ordered", msg! {"ordered": true}).await;
    api.set_queue("within-limited", msg! {"within": "limited"}).await;
    api.set_queue("within-paced", msg! {"within": "paced"}).await;
    let (key, concurrency) = FAVOURED;
    let request = msg! {"queue": "limited", "key": key, "settings": {"weight": 3, "concurrency": concurrency}};
    api.try_update_key(request).await.unwrap();
}

impl Worker {
    async fn suffer(&mut self, mut plan: Plan<'_>) {
        const PAST_A_LEASE: std::ops::Range<u64> = 1_000..2_800;
        while plan.pause(500..4_500).await {
            match (&mut *self, plan.choose(OF_WORKERS)) {
                (Worker::Stubborn(worker), KillWorker) => {
                    *worker = StubbornWorker::start(plan.callers);
                }
                (Worker::Stubborn(worker), _) => {
                    let _frozen = worker.freezer.write().await;
                    plan.wait(PAST_A_LEASE).await;
                }
                (Worker::Process(process), KillWorker) => {
                    let (child, command) = &mut **process;
                    assert_eq!(child.try_wait().unwrap(), None, "a worker gave up");
                    *child = command.spawn().unwrap();
                }
                (Worker::Process(process), _) => {
                    let pid = Pid::from_raw(process.0.id().unwrap() as i32).unwrap();
                    kill_process(pid, Signal::STOP).unwrap();
                    plan.wait(PAST_A_LEASE).await;
                    kill_process(pid, Signal::CONT).unwrap();
                }
            }
        }
    }
}
