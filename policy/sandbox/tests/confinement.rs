//! What is left to a process under tunneld's own confinement.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use broker_sandbox::{Role, confine};

const NAME: &str = "tunneld_can_reach_its_backend_and_nothing_else";
const TRUE: &str = if cfg!(target_os = "macos") {
    "/usr/bin/true"
} else {
    "/bin/true"
};

#[test]
fn tunneld_can_reach_its_backend_and_nothing_else() {
    if let Some(home) = std::env::var_os("CONFINED_HOME") {
        return attempts(Path::new(&home));
    }
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("policy.toml"), "kept").unwrap();
    // macOS ignores the variable.
    for abi in ["", "4", "2"] {
        let mut confined = Command::new(std::env::current_exe().unwrap());
        confined
            .args([NAME, "--nocapture"])
            .env("CONFINED_HOME", home.path())
            .env("BROKER_LANDLOCK_ABI", abi);
        let output = confined.output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("all attempts failed"),
            "ABI {abi}: {output:?}"
        );
    }
    assert_eq!(
        fs::read_to_string(home.path().join("policy.toml")).unwrap(),
        "kept"
    );
}

fn attempts(home: &Path) {
    let (backend, other) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let _agent =
        std::os::unix::net::UnixListener::bind(home.join(std::process::id().to_string())).unwrap();
    let limits_ports = !broker_sandbox::gaps()
        .iter()
        .any(|gap| gap.contains("any TCP port"));
    let parent = nix::unistd::Pid::parent();
    confine(&Role::Tunnel {
        port: backend.local_addr().unwrap().port(),
    })
    .unwrap();

    TcpStream::connect(backend.local_addr().unwrap()).unwrap();
    assert_eq!(
        TcpStream::connect(other.local_addr().unwrap()).is_err(),
        limits_ports
    );
    assert!(TcpListener::bind("127.0.0.1:0").is_err());
    assert!(UnixStream::connect(home.join(std::process::id().to_string())).is_err());

    assert!(File::open(home.join("policy.toml")).is_err());
    assert!(File::create(home.join("policy.toml")).is_err());
    assert!(File::create(home.join("new")).is_err());
    assert!(fs::read_dir(home).is_err() && File::open("/etc/passwd").is_err());

    assert!(Command::new(TRUE).spawn().is_err());
    #[expect(unsafe_code)]
    // SAFETY: were there a child, it would only fail the assertion and end.
    let forked = unsafe { libc::fork() };
    assert_eq!(forked, -1);
    assert!(nix::sys::signal::kill(parent, None).is_err());
    // Returns only if it fails.
    let _ = Command::new(TRUE).exec();
    println!("all attempts failed");
}
