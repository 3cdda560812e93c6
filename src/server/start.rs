//! Opens the database, joins the service, applies the configuration, and begins to serve.

use std::sync::Arc;

use axum::routing::get;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::{
    Server, failed,
    plan::Plan,
    readiness,
    reload::Reloader,
    running::{Parts, RunningServer},
};
use crate::{
    Client, Config, ServerError,
    client::Transport,
    cluster::{
        self, Cluster, Election, Identity, NODE_NAME,
        proto::{
            ChooseFileStoreRequest, ConfigureRequest, JoinRequest,
            leader_service_client::LeaderServiceClient,
        },
    },
    config, convert,
    engine::{Clock, Node, members::LiveKinds},
    executor::Worker,
    files::{self, FileStore, FilesError},
    grpc::{Forwarder, Routes, Services, access::Access},
    intake, metrics, migrations,
    model::{Kinds, Refusal},
    proto,
    store::{FORMAT, Location, Purpose, Store},
    web::{Listener, NodeDoor},
};

pub async fn start(
    Server { config, handlers, is_configured }: Server,
) -> Result<RunningServer, ServerError> {
    Worker::check(&config).map_err(failed)?;
    let Plan { location, kinds, join, configure, intake } = Plan::new(&config)?;
    let listener = Listener::bind(&config).await.map_err(failed)?;
    let (address, place) =
        (listener.local_addr(), location.file().map(|it| format!("{}: ", it.display())));
    let in_database = |error: &dyn std::fmt::Display| {
        failed(format!("{}{error}", place.as_deref().unwrap_or_default()))
    };
    let advertised = match &config.advertise {
        Some(address) => address.clone(),
        None => cluster::advertised(address, &location).await,
    };
    let node = open(&config, location, kinds, advertised).await.map_err(failed)?;
    let (access, identity) = secrets(&node.store, &config).await.map_err(|it| in_database(&it))?;

    let cluster = Cluster::new(node.clone());
    let forwarder = Forwarder::new(cluster.clone());
    let services = Services::new(access.clone(), forwarder.clone());
    let routes = Routes::new(services.clone());
    let door = identity.as_ref().map(|it| NodeDoor {
        name: NODE_NAME,
        tls: it.server.clone(),
        services: services.for_nodes(),
    });
    let (client, mut leader) =
        (Client::new(routes.transport(Some(Access::host()))), forwarder.client(Access::host()));
    let worker = Worker::embedded(client.clone(), handlers, &config).map_err(failed)?;

    let resignation = CancellationToken::new();
    let join =
        watch::Sender::new(JoinRequest { id: cluster.id, node: Some(describe(&node)), ..join });
    let election = Election {
        join: join.subscribe(),
        cluster: cluster.clone(),
        services: services.for_link(),
        identity,
        on_lead: intake::read_inbox,
        shutdown: resignation.clone(),
    };
    let mut parts = Parts::new(cluster.clone(), tokio::spawn(election.run()), resignation);
    let joining = async {
        cluster.wait_for_link(true).await?;
        check_file_store(&node.files, &mut leader).await?;
        let configure = ConfigureRequest { has_file: is_configured, ..configure };
        leader.configure(configure).await.map_err(message)?;
        let worker = parts.worker.insert(worker.start());
        worker.ready().await?;
        Ok::<_, BoxError>(worker.sessions())
    };
    let mut changes = cluster.changes();
    let joined = tokio::select! {
        joined = joining => joined,
        // The election has given up, and will say why.
        _ = changes.wait_for(|it| it.fault == Some(Refusal::ShuttingDown)) => Err("it stopped".into()),
    };
    let sessions = match joined {
        Ok(sessions) => sessions,
        Err(error) => return Err(parts.stop().await.map_or(failed(error), |it| in_database(&it))),
    };
    node.is_serving.send_replace(true);

    let (shutdown, unready) = (CancellationToken::new(), CancellationToken::new());
    let ready = readiness::report(&cluster, routes.clone(), unready.clone()).await;
    parts.readiness = Some(unready.drop_guard());
    let ops = axum::Router::new()
        .route(metrics::PATH, metrics::route(forwarder.clone(), access.clone()))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(move || readiness::answer(ready.clone())));
    let port = listener.settings();
    parts.listen(|closing| listener.serve(routes.transport(None), ops, door, closing));
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(intake.run(&node, leader)));
    let reloader = Reloader { started_with: config, access, port, forwarder, join, sessions };
    Ok(RunningServer::new(address, client, reloader, parts, shutdown))
}

async fn open(
    config: &Config,
    location: Location,
    kinds: Arc<Kinds>,
    address: String,
) -> Result<Arc<Node>, BoxError> {
    let store = Store::open(location).await?;
    let place = store.location().file().map(|it| format!("{}: ", it.display())).unwrap_or_default();
    migrations::run(&store).await.map_err(|error| format!("{place}{error}"))?;
    let files = match config.file_store() {
        config::FileStore::Folder(path) => FileStore::folder(path)?,
        config::FileStore::S3 { bucket, prefix } => FileStore::s3(&bucket, &prefix)?,
    };
    // Lets a test play a later release.
    let claimed = std::env::var("TASKYARD_CLAIMED_FORMAT").ok().filter(|_| cfg!(debug_assertions));
    Ok(Arc::new(Node {
        clock: Clock::new(store.db(Purpose::Election).clock().await?),
        format: claimed.map_or(Ok(FORMAT), |format| format.parse())?,
        counters: Default::default(),
        is_serving: watch::Sender::new(false),
        describe: convert::describe,
        store,
        files,
        kinds: LiveKinds::new(kinds),
        address,
    }))
}

async fn secrets(
    store: &Store,
    config: &Config,
) -> Result<(Arc<Access>, Option<Identity>), BoxError> {
    let db = store.db(Purpose::Election);
    let share = db.secret("share", || hex::encode(rand::random::<[u8; 32]>())).await?;
    let identity = if store.is_shared() { Some(Identity::load(&db).await?) } else { None };
    Ok((Arc::new(Access::new(&config.tokens, share)), identity))
}

fn describe(node: &Node) -> proto::Node {
    proto::Node {
        name: hostname::get().unwrap_or_default().to_string_lossy().into_owned(),
        address: node.address.clone(),
        leader: false,
        version: env!("CARGO_PKG_VERSION").into(),
        format: node.format,
        start_time: Some(convert::timestamp(node.clock.now().wall)),
    }
}

fn message(status: tonic::Status) -> String {
    status.message().to_owned()
}

/// Refuses a file store other than the one in which this database's files are or will be.
async fn check_file_store(
    store: &FileStore,
    leader: &mut LeaderServiceClient<Transport>,
) -> Result<(), BoxError> {
    let mut choose = async |known, offered| {
        let chosen = leader.choose_file_store(ChooseFileStoreRequest { known, offered }).await;
        chosen.map(|chosen| chosen.into_inner().id).map_err(message)
    };
    let known = choose(None, None).await?;
    if let Some(known) = &known
        && store.has_marker(known).await?
    {
        return Ok(());
    }
    // The marker goes first, so that a node which finds it named in the database finds it in the store.
    let new = hex::encode(rand::random::<[u8; 8]>());
    store.put_marker(&new).await?;
    let chosen = choose(known, Some(new.clone())).await?.unwrap_or_default();
    if chosen != new {
        store.delete_marker(&new).await?;
    }
    if store.has_marker(&chosen).await? {
        return Ok(());
    }
    Err(FilesError::Different { place: store.place().into(), marker: files::marker(&chosen) }
        .into())
}
