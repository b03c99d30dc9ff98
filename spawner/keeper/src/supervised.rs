//! Starting a server under a supervisor, and the supervisor's main thread.
//!
//! The supervisor is the server's parent and a subreaper, because Yama lets a process read the memory
//! of its descendants only. So it keeps the tree as a keeper would. It has no more rights than the
//! server's account, and the real keeper above it kills whatever is left when it ends.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use broker_disk::{Denial, files};
use broker_ipc::Channel;
use broker_ipc::signals::{readable, wait};
use broker_sandbox::{Caps, Grant, ServerLayer, sys};
use broker_supervisor::{CapWatch, Exceeded, Listener};
use broker_text::Secret;
use nix::poll::{PollFd, PollFlags};
use nix::sys::prctl::set_dumpable;
use nix::unistd::{Pid, setsid};

use crate::stage::{Progress, Stage, StageError};
use crate::tree::Tree;
use crate::{Ending, Notice, platform};

/// How long a denied call waits for the spawner to have passed the denial on.
const ACKNOWLEDGEMENT_LIMIT: Duration = Duration::from_millis(200);

/// Makes this process the supervisor, until the server's tree is gone.
pub fn run(
    stage: Stage,
    grant: &Grant,
    caps: Caps,
    notices: OwnedFd,
    progress: &mut Progress,
) -> Result<(), StageError> {
    let failed = StageError::Supervisor;
    let launch = stage.launch;
    platform::set_name(c"broker-super");
    platform::adopt_orphans().map_err(failed)?;
    // The supervisors' lock lies among the homes, where no grant reaches. No rule can have its name.
    let lock = files::open_lock(&launch.home.with_file_name(".turns"))?;
    let layer = broker_sandbox::enter_supervisor(grant, &launch.account)?;
    let mut watch = CapWatch::new(caps).map_err(failed)?;
    let spawner = UnixStream::from(notices);
    let channel = Channel::<Notice, Notice>::new(spawner.try_clone().map_err(failed)?);

    let (ours, theirs) = UnixStream::pair().map_err(failed)?;
    let mut ours = Some(ours);
    let server = sys::fork(|| {
        ours = None;
        progress.conclude(become_server(stage, grant, caps, layer, theirs, progress))
    });
    let server = server.map_err(StageError::Fork)?;
    let mut to_server = ours.expect("only the copy drops it");
    let tree = Tree::new(server).map_err(failed)?;
    let Some(listener) = take_listener(server, &mut to_server)? else {
        return Ok(());
    };

    broker_sandbox::confine_supervisor()?;
    // A server whose calls nobody answers would hang. Our exit has the keeper end it instead.
    std::panic::set_hook(Box::new(|_| std::process::exit(1)));
    let reporter = Arc::new(Reporter {
        channel: Mutex::new(channel),
        secrets: launch.secrets.clone(),
    });
    let report = {
        let reporter = reporter.clone();
        move |denial, is_routine| reporter.denied(denial, is_routine)
    };
    listener.serve(grant, caps, lock, report).map_err(failed)?;
    progress.close();
    to_server.write_all(&[0]).map_err(failed)?;
    drop(to_server);

    reporter.ended(keep(tree, &spawner, &mut watch));
    Ok(())
}

fn become_server(
    stage: Stage,
    grant: &Grant,
    caps: Caps,
    layer: ServerLayer,
    mut supervisor: UnixStream,
    progress: &Progress,
) -> Result<(), StageError> {
    progress.announce_as_server();
    setsid().map_err(StageError::Session)?;
    // The supervisor can't reach into a process that isn't dumpable. This opens the server's secrets
    // to the account's unconfined processes, as running its program is about to do anyway.
    set_dumpable(true).map_err(|errno| StageError::Supervisor(errno.into()))?;
    let listener = layer.enter(grant, caps)?;
    let number = listener.as_raw_fd().to_ne_bytes();
    let handed_over = supervisor
        .write_all(&number)
        .and_then(|()| supervisor.read_exact(&mut [0]));
    if handed_over.is_err() {
        // The supervisor has failed, and has said why.
        return Ok(());
    }
    drop(listener);
    stage.run_program()
}

/// `None` if the server has failed before this step, and has said why.
fn take_listener(
    server: Pid,
    from_server: &mut UnixStream,
) -> Result<Option<Listener>, StageError> {
    let mut number = [0; 4];
    if from_server.read_exact(&mut number).is_err() {
        return Ok(None);
    }
    let listener = Listener::take_from(server, i32::from_ne_bytes(number));
    Ok(Some(listener.map_err(broker_sandbox::Error::Supervisor)?))
}

fn keep(mut tree: Tree, spawner: &UnixStream, watch: &mut CapWatch) -> Ending {
    // With no interest given, `poll` reports only that the spawner has closed its end.
    while tree.goes_on(
        PollFd::new(spawner.as_fd(), PollFlags::empty()),
        watch.deadline(),
    ) {
        if let Err(exceeded) = watch.check() {
            tree.kill();
            return match exceeded {
                Exceeded::Memory(cap) => Ending::OverMemory(cap),
                Exceeded::Processes(cap) => Ending::OverProcesses(cap.get()),
            };
        }
    }
    tree.end()
}

/// A send fails only if the spawner is gone, which the main thread sees too.
struct Reporter {
    channel: Mutex<Channel<Notice, Notice>>,
    secrets: Vec<Secret>,
}

impl Reporter {
    fn denied(&self, denial: Denial, is_routine: bool) {
        if self.secrets.iter().any(|secret| reveals(&denial, secret)) {
            return;
        }
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        // Discard any late acknowledgement of an earlier denial, or it would be taken for this one's.
        take_acknowledgement(channel.socket(), Duration::ZERO);
        let _ = channel.send(&Notice::Denied { denial, is_routine }, vec![]);
        take_acknowledgement(channel.socket(), ACKNOWLEDGEMENT_LIMIT);
    }

    fn ended(&self, ending: Ending) {
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = channel.send(&Notice::Ended(ending), vec![]);
    }
}

fn take_acknowledgement(mut spawner: &UnixStream, limit: Duration) {
    let mut polled = [readable(spawner)];
    if wait(&mut polled, Some(Instant::now() + limit)).is_ok() && polled[0].any() == Some(true) {
        let _ = spawner.read(&mut [0; 64]);
    }
}

/// A denial is logged and shown, so one with a secret in its path or host is not reported. Shorter
/// values would match by chance, and the scrubber doesn't mask those either.
fn reveals(denial: &Denial, secret: &Secret) -> bool {
    let secret = secret.expose().to_lowercase();
    secret.len() >= 4 && denial.subject.to_lowercase().contains(&secret)
}
