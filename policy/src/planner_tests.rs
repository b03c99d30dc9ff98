use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use broker_disk::{Places, SecretVariables, Values};
use broker_sandbox::Account;

use super::*;
use crate::decide;

/// A home folder in a temporary place, whose owner servers run as.
struct Home {
    path: PathBuf,
    machine: Machine,
    _folder: tempfile::TempDir,
}

impl Home {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap();
        let account = Account {
            name: "owner".into(),
            uid: nix::unistd::geteuid().as_raw(),
            gid: nix::unistd::getegid().as_raw(),
            home: path.clone(),
        };
        let machine = Machine::new(Places::in_home(&path), account, Default::default());
        Self {
            path,
            machine,
            _folder: folder,
        }
    }

    /// Makes an executable file, and the folders above it.
    fn write(&self, name: &str, text: &str) -> PathBuf {
        let file = self.path.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o755)).unwrap();
        file
    }

    /// Plans the rule named `a` in `policy`.
    fn launch(&self, policy: &str, secrets: &[(&str, &str)]) -> Result<Launch, LaunchError> {
        let policy = Policy::parse(Path::new("policy.toml"), policy).unwrap();
        let secrets: SecretVariables = secrets
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        let desired = policy.servers["a"].as_desired("a");
        let allowed = decide(&policy, &desired, &Values::default(), &secrets, |_| None).unwrap();
        Planner::new(&self.machine, &policy).launch(allowed)
    }

    /// Whether the launch may read, and whether it may write, `name` in this home.
    fn rights(&self, launch: &Launch, name: &str) -> (bool, bool) {
        let grant = launch.grant.as_ref().unwrap();
        let covers = |areas: &[Area]| areas.iter().any(|area| area.covers(&self.path.join(name)));
        (covers(&grant.read), covers(&grant.write))
    }
}

const NONE: (bool, bool) = (false, false);
const READ: (bool, bool) = (true, false);
const BOTH: (bool, bool) = (true, true);

#[test]
fn a_launcher_gets_the_runtime_beside_it_and_nothing_else_of_the_home() {
    let home = Home::new();
    home.write(".nvm/v22/bin/node", "");
    home.write(
        ".nvm/v22/lib/node_modules/npm/npx.js",
        "#!/usr/bin/env node\n",
    );
    symlink(
        "../lib/node_modules/npm/npx.js",
        home.path.join(".nvm/v22/bin/npx"),
    )
    .unwrap();
    let launch = home
        .launch("[servers.a]\ncommand = '~/.nvm/v22/bin/npx'", &[])
        .unwrap();

    assert_eq!(home.rights(&launch, ".nvm/v22/bin/node"), READ);
    assert_eq!(
        home.rights(&launch, ".nvm/v22/lib/node_modules/npm/package.json"),
        READ
    );
    assert_eq!(home.rights(&launch, ".nvm/alias"), NONE);
    assert_eq!(home.rights(&launch, ".ssh/id_ed25519"), NONE);
    let path = launch.env["PATH"].expose();
    assert!(
        path.starts_with(&format!("{}/.nvm/v22/bin:", home.path.display())),
        "{path}"
    );
}

#[test]
fn a_virtualenv_brings_its_editable_installs() {
    let home = Home::new();
    home.write("venv/bin/python", "");
    home.write("venv/pyvenv.cfg", "home = /usr/bin\n");
    let source = home.write("code/tool/main.py", "");
    let pointer = format!("{}\nimport os\n", source.parent().unwrap().display());
    home.write("venv/lib/python3.12/site-packages/tool.pth", &pointer);
    let launch = home
        .launch("[servers.a]\ncommand = '~/venv/bin/python'", &[])
        .unwrap();

    assert_eq!(home.rights(&launch, "code/tool/main.py"), READ);
    assert_eq!(home.rights(&launch, "code/other"), NONE);
}

#[test]
fn a_write_grant_leaves_out_another_rules_program_even_before_it_exists() {
    let home = Home::new();
    home.write("work/notes", "");
    let policy =
        "[servers.a]\ncommand = 'sh'\nwrite = ['~/work']\n[servers.b]\ncommand = '~/work/tool'";
    let launch = home.launch(policy, &[]).unwrap();

    assert_eq!(home.rights(&launch, "work/notes"), BOTH);
    assert_eq!(home.rights(&launch, "work/tool"), READ);
}

#[test]
fn a_grant_through_a_link_that_a_server_could_redirect_is_refused() {
    let home = Home::new();
    home.write("work/data/file", "");
    symlink("data", home.path.join("work/current")).unwrap();
    let reader = "[servers.a]\ncommand = 'sh'\nread = ['~/work/current']\n";
    assert!(home.launch(reader, &[]).is_ok());

    let with_writer = format!("{reader}[servers.b]\ncommand = 'sh'\nwrite = ['~/work']");
    assert!(matches!(
        home.launch(&with_writer, &[]),
        Err(LaunchError::Redirectable(_))
    ));
}

#[test]
fn a_launcher_may_not_start_in_a_folder_that_a_server_writes() {
    let home = Home::new();
    home.write("tools/bin/uvx", "");
    home.write("work/file", "");
    let rule = "[servers.a]\ncommand = '~/tools/bin/uvx'\nworking_dir = '~/work'\n";
    let launch = home.launch(rule, &[]).unwrap();
    let working_dir = &launch.grant.as_ref().unwrap().working_dir;
    assert_eq!(*working_dir, Some(home.path.join("work")));

    let refused = home.launch(&format!("{rule}write = ['~/work']"), &[]);
    assert!(matches!(refused, Err(LaunchError::WritableWorkingDir(_))));
}

#[test]
fn what_is_missing_is_named() {
    let home = Home::new();
    let no_program = home.launch("[servers.a]\ncommand = 'no-such-program'", &[]);
    assert!(matches!(no_program, Err(LaunchError::NoProgram(name)) if name == "no-such-program"));
    let no_folder = home.launch("[servers.a]\ncommand = 'sh'\nread = ['~/absent']", &[]);
    assert!(
        matches!(no_folder, Err(LaunchError::Missing(path)) if path == home.path.join("absent"))
    );
}

#[test]
fn a_secret_beats_the_rules_variable_and_is_masked_with_its_password() {
    let home = Home::new();
    let url = "postgres://me:hunter2@db";
    let launch = home
        .launch(
            "[servers.a]\ncommand = 'sh'\nenv.URL = 'none'",
            &[("URL", url)],
        )
        .unwrap();

    assert_eq!(launch.env["URL"].expose(), url);
    assert!(launch.secrets.contains(&url.into()) && launch.secrets.contains(&"hunter2".into()));
    assert!(!format!("{launch:?}").contains("hunter2"));
}

/// The hosts of a launch that are among the tests' own: the machine's settings may add others.
fn mirrors(launch: &Launch) -> String {
    let Network::Hosts { allowed, .. } = &launch.grant.as_ref().unwrap().network else {
        return "no list".into();
    };
    let mut hosts: Vec<_> = allowed.iter().map(ToString::to_string).collect();
    hosts.retain(|host| host.contains(".test:") || host.starts_with("pypi.org"));
    hosts.join(" ")
}

#[test]
fn a_launcher_reaches_the_mirrors_that_its_owner_configured() {
    let mut home = Home::new();
    for name in ["node/bin/npx", "node/bin/uvx", "node/bin/other"] {
        home.write(name, "");
    }
    home.write(
        ".npmrc",
        "; registry=http://old.test\n@a:registry = \"http://a.test:1/\"\nproxy=http://proxy.test",
    );
    home.write("node/etc/npmrc", "registry=https://b.test");
    home.write(
        ".config/uv/uv.toml",
        "[[index]]\nurl = 'http://c.test'\npublish-url = 'http://up.test'\n[pip]\nfind-links = ['http://d.test']",
    );
    home.write(
        ".config/pip/pip.conf",
        "[global]\nextra-index-url:\n  http://e.test\n  http://f.test\nproxy = http://proxy.test",
    );
    let variable = ("UV_INDEX".into(), "one=http://g.test".into());
    home.machine.network.extend([variable]);
    let plan = |command: &str, rest: &str, secrets| {
        let rule = format!("[servers.a]\ncommand = '{command}'\npath = ['~/node/bin']\n{rest}");
        mirrors(&home.launch(&rule, secrets).unwrap())
    };

    assert_eq!(plan("npx", "", &[]), "a.test:1 b.test:443");
    assert_eq!(
        plan(
            "uvx",
            "args = ['--index-url', '{URL}', 'x', 'http://data.test']\nplaceholders.URL.secret = true",
            &[
                ("URL", "http://me:pw@h.test"),
                ("PIP_INDEX_URL", "http://i.test")
            ]
        ),
        "c.test:80 d.test:80 e.test:80 f.test:80 g.test:80 h.test:80 i.test:80 pypi.org:443"
    );
    assert_eq!(plan("other", "", &[]), "");
    assert_eq!(plan("npx", "network = false", &[]), "no list");
    let writer = "[servers.b]\ncommand = 'sh'\nwrite = ['~/.npmrc']";
    assert_eq!(plan("npx", writer, &[]), "b.test:443");
}

#[test]
fn the_backend_chooses_no_mirror() {
    let home = Home::new();
    home.write("node/bin/npx", "");
    let rule = "[servers.a]\ncommand = '~/node/bin/npx'\nargs = ['--registry={R}']\n\
        placeholders.R.any = true\nremote_env = ['NPM_CONFIG_REGISTRY']";
    let policy = Policy::parse(Path::new("policy.toml"), rule).unwrap();
    let sent = Values {
        env: [("NPM_CONFIG_REGISTRY".into(), "http://a.test".into())].into(),
        args: [("{R}".into(), "http://b.test".into())].into(),
    };
    let desired = policy.servers["a"].as_desired("a");
    let allowed = decide(&policy, &desired, &sent, &SecretVariables::new(), |_| None).unwrap();
    let launch = Planner::new(&home.machine, &policy).launch(allowed);
    assert_eq!(mirrors(&launch.unwrap()), "");
}

#[test]
fn a_registrys_login_reaches_a_server_only_as_its_secret() {
    let mut home = Home::new();
    home.write("bin/uvx", "");
    home.write(
        ".npmrc",
        "registry=https://me:hush@a.test/\n@b:registry=https://hush@b.test/@b",
    );
    home.write(
        ".config/pip/pip.conf",
        "[global]\nindex-url = https://me:hu@sh@c.test/simple\nproxy = http://me:pw@proxy.test\n",
    );
    home.write(".config/uv/uv.toml", "index-url = 'https://d.test'");
    let indexes = "one=https://me:hush@e.test two=https://hush@f.test";
    home.machine.network = [("UV_INDEX".into(), indexes.into())].into();
    let rule = "[servers.a]\ncommand = 'uvx'\npath = ['~/bin']";

    let launch = home.launch(rule, &[]).unwrap();
    let variable = |name: &str| launch.env[name].expose().as_str();
    assert_eq!(variable("NPM_CONFIG_REGISTRY"), "https://a.test/");
    assert_eq!(variable("npm_config_@b:registry"), "https://b.test/@b");
    assert_eq!(
        variable("UV_INDEX"),
        "one=https://e.test two=https://f.test"
    );
    assert!(!home.rights(&launch, ".config/pip/pip.conf").0);
    assert!(home.rights(&launch, ".config/uv/uv.toml").0);
    let copy = crate::GeneratedFile {
        name: "pip.conf".into(),
        content: crate::Content::Text(
            "[global]\nindex-url = https://c.test/simple\nproxy = http://me:pw@proxy.test\n".into(),
        ),
    };
    assert!(launch.furnishings.files.contains(&copy));
    assert!(variable("PIP_CONFIG_FILE").ends_with("a/.broker/pip.conf"));

    let launch = home.launch(rule, &[("UV_INDEX", indexes)]).unwrap();
    assert_eq!(launch.env["UV_INDEX"].expose(), indexes);
}

#[test]
fn no_server_can_write_what_node_loads_for_another() {
    let home = Home::new();
    for file in [
        "bin/node",
        "work/keys/.env",
        "work/hooks/a.js",
        "work/srv/index.js",
    ] {
        home.write(file, "");
    }
    let rules = |first: &str, second: &str| {
        format!(
            "[servers.{first}]\ncommand = 'sh'\nwrite = ['~/work']\n\
             [servers.{second}]\ncommand = 'node'\npath = ['~/bin']\n\
             args = ['--env-file', '~/work/keys/.env', '--require=~/work/hooks/a.js', '~/work/srv/index.js']"
        )
    };
    let writer = home.launch(&rules("a", "b"), &[]).unwrap();
    let node = home.launch(&rules("b", "a"), &[]).unwrap();
    for file in ["work/keys/.env", "work/hooks/a.js", "work/srv/index.js"] {
        assert!(home.rights(&node, file).0, "{file}");
        assert!(!home.rights(&writer, file).1, "{file}");
    }
    for absent in ["work/node_modules/optional", "work/hooks/b.js"] {
        assert!(!home.rights(&writer, absent).1, "{absent}");
    }
    assert!(home.rights(&writer, "work/notes").1);
}

#[test]
fn denos_env_file_option_does_not_take_the_script_as_its_value() {
    let home = Home::new();
    for file in ["bin/deno", "srv/main.ts", "notes/a"] {
        home.write(file, "");
    }
    let rule = "[servers.a]\ncommand = 'deno'\npath = ['~/bin']\n\
                args = ['run', '--env-file', '~/srv/main.ts', '~/notes']";
    let launch = home.launch(rule, &[]).unwrap();
    assert!(home.rights(&launch, "srv/main.ts").0);
    assert!(!home.rights(&launch, "notes/a").0);
}

#[test]
fn a_byte_that_is_no_utf_8_hides_neither_a_registry_nor_its_login() {
    let home = Home::new();
    home.write("bin/uvx", "");
    home.write(".config/pip/pip.conf", "");
    for (file, key) in [
        (".config/pip/pip.conf", "index-url"),
        (".npmrc", "registry"),
    ] {
        let text = [b"# caf\xe9\n", key.as_bytes(), b"=https://me:hush@a.test/"].concat();
        std::fs::write(home.machine.account.home.join(file), text).unwrap();
    }
    let rule = "[servers.a]\ncommand = 'uvx'\npath = ['~/bin']";
    let launch = home.launch(rule, &[]).unwrap();
    assert!(!home.rights(&launch, ".config/pip/pip.conf").0);
    assert_eq!(
        launch.env["NPM_CONFIG_REGISTRY"].expose(),
        "https://a.test/"
    );
}
