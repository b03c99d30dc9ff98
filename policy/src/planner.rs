//! From an allowed server to its launch: finding its program, and working out its grant.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use broker_disk::paths::{self, ResolvedPath};
use broker_sandbox::{Area, Caps, Grant, Mode, Network, Unenforceable};
use broker_text::Secret;
use broker_text::secrets::{dsn_password, url_password};

use crate::cache::Cache;
use crate::environment::{self, MachineSettings};
use crate::git::GitSettings;
use crate::program::Programs;
use crate::proxies::{self, UnusableProxy};
use crate::registries::{self, OwnerValues};
use crate::write_grants::WriteGrants;
use crate::{
    Allowed, Excluded, Exclusions, Furnishings, Launch, LaunchDetails, Machine, Policy, Program,
    RelocatedData, Rule, Sandbox, browsers, certificates, databases, furnishings,
};

/// Why a rule can't be launched on this machine as it is now.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "the program {0} was not found, or is not executable. Install it, or put its folder in the rule's `path`"
    )]
    NoProgram(String),
    #[error("{} doesn't exist. Create it, or take it out of the rule", .0.display())]
    Missing(PathBuf),
    #[error(
        "servers run as {account}, who can't get to {path}. Move it, or start broker with --user naming its owner"
    )]
    Unreachable { path: PathBuf, account: String },
    #[error("{} is a link that a server could redirect. Name the real folder in the rule", .0.display())]
    Redirectable(PathBuf),
    #[error("a package launcher, like `python -m`, loads code from its working directory, and a server can write {}. Remove `working_dir`", .0.display())]
    WritableWorkingDir(PathBuf),
    #[error(transparent)]
    Proxy(#[from] UnusableProxy),
    #[error(transparent)]
    Excluded(#[from] Excluded),
    #[error(transparent)]
    Unenforceable(#[from] Unenforceable),
}

/// Plans any number of a policy's rules. It remembers what it has seen on the disk, so make one for
/// each batch of launches and then drop it.
pub struct Planner<'a> {
    machine: &'a Machine,
    homes: PathBuf,
    /// For read grants. It knows no rule's program: `write_grants` has its own, which does.
    exclusions: Exclusions,
    write_grants: WriteGrants<'a>,
    programs: Programs<'a>,
    system_areas: OnceCell<Vec<Area>>,
    git: OnceCell<GitSettings>,
    /// By whether they are for a package launcher.
    settings: Cache<bool, MachineSettings>,
    /// The right to read each path that no rule names, but that some program needs. It is absent if
    /// a server could redirect the path: the program then has to do without it.
    implied_grants: Cache<PathBuf, Result<Option<Area>, Excluded>>,
}

impl<'a> Planner<'a> {
    pub fn new(machine: &'a Machine, policy: &'a Policy) -> Self {
        Self {
            machine,
            homes: machine.homes(),
            exclusions: Exclusions::new(machine, []),
            write_grants: WriteGrants::new(machine, policy),
            programs: Programs::new(machine),
            system_areas: OnceCell::new(),
            git: OnceCell::new(),
            settings: Cache::new(),
            implied_grants: Cache::new(),
        }
    }

    pub fn launch(&self, allowed: Allowed) -> Result<Launch, LaunchError> {
        let rule = allowed.rule;
        let program = self.program(rule)?;
        let owner_values = OwnerValues::with_secrets(&allowed);
        let home = match &allowed.colleague {
            Some(colleague) => self.homes.join(colleague.home_name(&allowed.name)),
            None => self.homes.join(&*allowed.name),
        };
        let mut grant = self.grant_for(&home, rule, &program, &owner_values)?;
        let working_dir = match &rule.working_dir {
            Some(folder) => self.working_dir(folder, rule, &program)?,
            None => home.clone(),
        };
        if let Some(grant) = grant.as_mut().filter(|_| rule.working_dir.is_some()) {
            grant.working_dir = Some(paths::real(&working_dir));
        }

        // A program often prints a URL's password without the rest of the URL, a proxy's included.
        let mut settings = self.settings(&program);
        let values = settings
            .variables
            .values()
            .chain(allowed.secrets.iter().map(Secret::expose));
        let passwords = values
            .filter_map(|value| url_password(value).or(dsn_password(value)))
            .map(Secret::from);
        let secrets = passwords.chain(allowed.secrets.iter().cloned()).collect();

        let generated = home.join(Furnishings::FOLDER);
        let mut furnishings = Furnishings {
            links: Vec::new(),
            relocated: None,
            files: certificates::add_extra(&mut settings.variables, &generated),
        };
        furnishings.files.extend(settings.place_copies(&generated));
        if grant.is_some() {
            furnishings.links =
                furnishings::links(rule, &self.implied_owner_files(rule), self.machine);
            // The git settings have the owner's name and address, which a colleague must not commit under.
            if allowed.colleague.is_none() {
                furnishings.files.extend(self.git().files.clone());
            }
        }

        let mut env = environment::build(&allowed, &program, &home, settings, self.machine);
        if let Some(data) = RelocatedData::of(rule).filter(|it| !env.contains_key(&it.variable)) {
            let file = home.join(&data.file).to_string_lossy().into_owned();
            env.insert(data.variable.clone(), file.into());
            furnishings.relocated = Some(data);
        }
        if let Some(Grant {
            network: Network::Hosts { proxies, .. },
            ..
        }) = &mut grant
        {
            *proxies = if cfg!(target_os = "macos") {
                proxies::find(&env, &allowed)
            } else {
                proxies::replace(&mut env, &allowed)?
            };
        }

        Ok(Launch(LaunchDetails {
            env,
            name: allowed.name,
            program: program.file,
            args: allowed.args,
            home,
            furnishings,
            working_dir,
            account: self.machine.account.clone(),
            grant,
            tools: rule.tools.clone(),
            secrets,
        }))
    }

    /// What the rule's sandbox lets through, if it has one. Fails if its program could not start.
    pub fn grant(&self, name: &str, rule: &Rule) -> Result<Option<Grant>, LaunchError> {
        self.grant_for(
            &self.homes.join(name),
            rule,
            &self.program(rule)?,
            &OwnerValues::of_rule(rule),
        )
    }

    /// As [`Self::grant`], but it also fails for a working directory that would be refused.
    pub fn check(&self, name: &str, rule: &Rule) -> Result<Option<Grant>, LaunchError> {
        if let Some(folder) = &rule.working_dir {
            self.working_dir(folder, rule, &self.program(rule)?)?;
        }
        self.grant(name, rule)
    }

    fn program(&self, rule: &Rule) -> Result<Program, LaunchError> {
        let program = self.programs.of(rule);
        if !program.exists {
            return Err(LaunchError::NoProgram(rule.program().into()));
        }
        if program.is_unreachable_script {
            return Err(self.unreachable(program.file));
        }
        Ok(program)
    }

    fn working_dir(
        &self,
        folder: &str,
        rule: &Rule,
        program: &Program,
    ) -> Result<PathBuf, LaunchError> {
        let folder = self.checked_path(folder)?;
        if program.loads_code_from_working_dir(rule)
            && self.write_grants.cover(&paths::real(&folder))
        {
            return Err(LaunchError::WritableWorkingDir(folder));
        }
        Ok(folder)
    }

    fn grant_for(
        &self,
        home: &Path,
        rule: &Rule,
        program: &Program,
        owner_values: &OwnerValues,
    ) -> Result<Option<Grant>, LaunchError> {
        let mode = match rule.sandbox {
            Sandbox::Off => return Ok(None),
            Sandbox::Basic => Mode::Basic,
            Sandbox::Full => Mode::Supervised(Caps {
                memory: rule.memory,
                processes: rule.processes,
            }),
        };
        let home = Area::whole(home);
        let mut grant = Grant {
            read: self.system_areas().to_vec(),
            home: Some(home.root.clone()),
            owners_home: Some(self.machine.account.home.clone()),
            working_dir: None,
            write: vec![home],
            named_files: Vec::new(),
            network: network(rule),
            sockets: Vec::new(),
            mode,
        };

        let settings = self.settings(program);
        for path in program
            .code
            .iter()
            .chain(&program.projects)
            .chain(&settings.files)
            .chain(&self.implied_owner_files(rule))
        {
            let implied = self
                .implied_grants
                .get(path.clone(), || self.implied_grant(path))?;
            if let Some(area) = implied
                && !grant.read.iter().any(|granted| granted.covers(&area.root))
            {
                grant.read.push(area);
            }
        }

        for path in &rule.read {
            let area = self.exclusions.readable(&self.checked_path(path)?)?;
            if area.root.is_file() {
                grant.named_files.push(area.root.clone());
            }
            grant.read.extend(companions(&area));
            grant.read.push(area);
        }
        for path in &rule.write {
            let path = self.writable_path(rule, path)?;
            // A hole in a write grant, such as another rule's program, can still be read.
            grant.read.push(self.exclusions.readable(&path)?);
            let area = self.write_grants.area(rule, &path)?;
            for companion in companions(&area) {
                let is_allowed = self
                    .write_grants
                    .area(rule, &companion.root)
                    .is_ok_and(|it| it == companion);
                if is_allowed && rule.is_supervised() {
                    grant.write.push(companion);
                }
            }
            grant.write.push(area);
        }
        for path in &rule.sockets {
            grant
                .sockets
                .push(self.exclusions.readable(&self.checked_path(path)?)?.root);
        }
        if let Network::Hosts { allowed, .. } = &mut grant.network {
            allowed.extend(registries::hosts(
                program,
                owner_values,
                self.machine,
                &self.write_grants,
            ));
        }
        // Other processes' arguments often hold tokens, so /proc opens only to a rule that names it.
        for area in grant.read.iter_mut().chain(&mut grant.write) {
            area.leave_out([&PathBuf::from("/proc")]);
        }
        broker_sandbox::can_enforce(&grant)?;
        Ok(Some(grant))
    }

    fn system_areas(&self) -> &[Area] {
        self.system_areas.get_or_init(|| {
            let folders = broker_sandbox::system_folders().into_iter();
            folders
                .map(|path| self.exclusions.system(Path::new(path)))
                .collect()
        })
    }

    fn git(&self) -> &GitSettings {
        self.git
            .get_or_init(|| GitSettings::read(&self.machine.account.home, &self.write_grants))
    }

    /// What a server may read of its owner's files without a grant, and finds in its own home.
    fn implied_owner_files(&self, rule: &Rule) -> Vec<PathBuf> {
        let mut files = self.git().ignore_lists.clone();
        if browsers::nests_browser(rule) {
            let downloaded = browsers::downloaded(&self.machine.account.home).into_iter();
            files.extend(downloaded.filter(|folder| !self.write_grants.can_change(folder)));
        }
        files.retain(|path| {
            let implied = self
                .implied_grants
                .get(path.clone(), || self.implied_grant(path));
            matches!(implied, Ok(Some(_)))
        });
        files
    }

    fn settings(&self, program: &Program) -> MachineSettings {
        let is_launcher = program.is_launcher();
        self.settings.get(is_launcher, || {
            MachineSettings::read(is_launcher, self.machine)
        })
    }

    fn implied_grant(&self, path: &Path) -> Result<Option<Area>, Excluded> {
        let area = match self.exclusions.readable(path) {
            // People keep a CA's certificate in broker's settings folder, and it is no secret.
            Err(_) if is_certificate(path) => Area::whole(path),
            area => area?,
        };
        let links = ResolvedPath::of(path).links;
        let is_redirectable = links
            .iter()
            .any(|link| self.write_grants.can_redirect(link));
        Ok((!is_redirectable).then_some(area))
    }

    /// As [`Self::fixed_path`], for a path that must exist.
    fn checked_path(&self, path: &str) -> Result<PathBuf, LaunchError> {
        let path = self.fixed_path(path)?;
        if !path.exists() {
            return Err(LaunchError::Missing(path));
        }
        Ok(path)
    }

    /// A path of `write` need not exist if the server can make it. That takes a supervisor, which
    /// also sees to it that the server makes no link there.
    fn writable_path(&self, rule: &Rule, path: &str) -> Result<PathBuf, LaunchError> {
        let path_to_make = self.fixed_path(path)?;
        let real = paths::real(&path_to_make);
        let nearest = real.ancestors().find(|above| above.exists());
        if rule.is_supervised() && nearest.is_some_and(|it| it.is_dir() && it.parent().is_some()) {
            return Ok(path_to_make);
        }
        self.checked_path(path)
    }

    /// Expands a path that the rule names, and checks that no server controls where it leads.
    fn fixed_path(&self, path: &str) -> Result<PathBuf, LaunchError> {
        let path = self.machine.expand(path);
        let mut links = ResolvedPath::of(&path).links.into_iter();
        if let Some(link) = links.find(|link| self.write_grants.can_redirect(link)) {
            return Err(LaunchError::Redirectable(link));
        }
        if !self.machine.account.can_reach(&path) {
            return Err(self.unreachable(path));
        }
        Ok(path)
    }

    fn unreachable(&self, path: PathBuf) -> LaunchError {
        let account = self.machine.account.name.clone();
        LaunchError::Unreachable { path, account }
    }
}

/// The journal and the like of a granted database. Their roots are not resolved again, so a link
/// that turns up at one gains nothing.
fn companions(database: &Area) -> impl Iterator<Item = Area> + use<> {
    let files = databases::companions(&database.root).into_iter();
    files.map(|root| Area {
        root,
        except: Vec::new(),
        homes: Vec::new(),
        projects: Vec::new(),
    })
}

fn network(rule: &Rule) -> Network {
    match (rule.network, rule.sandbox) {
        (Some(false), _) => Network::Closed,
        // Without a supervisor the network is all or nothing.
        (Some(true), _) | (None, Sandbox::Basic) => Network::Anywhere,
        (None, _) => Network::Hosts {
            allowed: rule.reachable_hosts(),
            proxies: Vec::new(),
        },
    }
}

fn is_certificate(path: &Path) -> bool {
    path.is_file()
        && path
            .extension()
            .is_some_and(|ending| ending == "pem" || ending == "crt")
}

#[cfg(test)]
#[path = "planner_tests.rs"]
mod tests;
