//! From an allowed server to exactly what will run, and what it can reach.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::reach::{Area, Fence, OutOfReach};
use crate::route::Route;
use crate::text::url_password;
use crate::{
    Account, Allowed, Placeholder, Policy, Program, Rule, Site, Tools, Variables, environment, program,
    sandbox,
};

/// What a keeper starts. Only a [`Planner`] makes one. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Launch {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Variables,
    pub home: PathBuf,
    pub working_dir: PathBuf,
    pub account: Account,
    /// Absent only with `sandbox = false`.
    pub grant: Option<Grant>,
    pub tools: Option<Tools>,
    /// Values to mask wherever the server repeats them.
    pub secrets: Vec<String>,
}

/// All that a confined process can reach.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// May be read and run.
    pub read: Vec<Area>,
    pub write: Vec<Area>,
    pub network: bool,
    pub sockets: Vec<PathBuf>,
    /// The links on the way to these, which must stay visible.
    pub links: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "the program {0} was not found, or is not executable. Install it, or put its folder in the rule's `path`"
    )]
    NoProgram(String),
    #[error("{} doesn't exist. Create it, or take it out of the rule", .0.display())]
    Missing(PathBuf),
    #[error(
        "servers run as {1}, who can't get to {0}. Move it, or start broker with --user naming its owner"
    )]
    Closed(PathBuf, String),
    #[error("{} is a link that a server could redirect. Name the real folder in the rule", .0.display())]
    Redirectable(PathBuf),
    #[error("a package launcher, like `python -m`, loads code from its working directory, and a server can write {}. Remove `working_dir`", .0.display())]
    LauncherFolder(PathBuf),
    #[error(transparent)]
    OutOfReach(#[from] OutOfReach),
    #[error("{0}")]
    Unenforceable(String),
}

/// One look at the disk on behalf of a whole policy: what one rule may write depends on all the others.
pub struct Planner<'a> {
    site: &'a Site,
    policy: &'a Policy,
    programs: BTreeMap<&'a str, Program>,
    fence: Fence,
    /// All that any server can write.
    writable: Vec<Area>,
}

impl<'a> Planner<'a> {
    pub fn new(site: &'a Site, policy: &'a Policy) -> Self {
        let programs: BTreeMap<_, _> =
            policy.servers.iter().map(|(name, rule)| (name.as_str(), Program::survey(rule, site))).collect();
        let fence = Fence::new(
            site,
            programs.values().flat_map(|program| [&program.code, &program.exposed]).flatten().cloned(),
        );
        let mut planner = Self { site, policy, programs, fence, writable: Vec::new() };
        let grants = policy.servers.values().flat_map(|rule| rule.write.iter().map(move |path| (rule, path)));
        planner.writable =
            grants.filter_map(|(rule, path)| planner.writable_by(rule, &site.expand(path)).ok()).collect();
        planner.writable.push(Area::whole(site.homes()));
        planner
    }

    /// A server may write its own project, but not another's. A folder inside one, once named, is data.
    fn writable_by(&self, rule: &Rule, path: &Path) -> Result<Area, OutOfReach> {
        let mut area = self.fence.writable(path)?;
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for (program, its_rule) in self.programs.values().zip(self.policy.servers.values()) {
            let stops =
                program.projects.iter().chain(&program.beside).flat_map(|folder| Route::to(folder).stops());
            if its_rule == rule { &mut own } else { &mut others }.extend(stops);
        }
        others.retain(|folder| !own.contains(folder));
        if others.contains(&area.root) {
            return Err(OutOfReach::Program(path.into()));
        }
        area.leave_out(&others);
        Ok(area)
    }

    pub fn launch(&self, allowed: Allowed) -> Result<Launch, LaunchError> {
        let (name, rule, site) = (allowed.name, allowed.rule, self.site);
        let program = self.program(name, rule)?;
        let (home, grant) = (site.homes().join(name), self.grant(name, rule)?);
        let working_dir = rule.working_dir.as_ref().map_or(Ok(home.clone()), |folder| self.named(folder))?;
        if program.trusts_working_dir(rule)
            && rule.working_dir.is_some()
            && self.is_writable(&Route::to(&working_dir).real)
        {
            return Err(LaunchError::LauncherFolder(working_dir));
        }
        let (local, _) = environment::local(program, site);
        let passwords = local.values().chain(&allowed.secrets).filter_map(|value| url_password(value));
        let secrets = passwords.map(str::to_owned).chain(allowed.secrets.iter().cloned()).collect();
        let env = environment::build(&allowed, program, &home, local, site);
        let (name, program, account, tools) =
            (name.into(), program.file.clone(), site.account.clone(), rule.tools.clone());
        Ok(Launch {
            name,
            program,
            args: allowed.args,
            env,
            home,
            working_dir,
            account,
            grant,
            tools,
            secrets,
        })
    }

    pub fn program(&self, name: &str, rule: &Rule) -> Result<&Program, LaunchError> {
        let program = self
            .programs
            .get(name)
            .filter(|program| program.exists())
            .ok_or_else(|| LaunchError::NoProgram(rule.command.clone()))?;
        // A binary can be started by descriptor, but an interpreter has to open its script.
        if !self.site.account.can_reach(&program.file) && program::interpreter(&program.file).is_some() {
            return Err(LaunchError::Closed(program.file.clone(), self.site.account.name.clone()));
        }
        Ok(program)
    }

    /// What the rule's sandbox lets through.
    pub fn grant(&self, name: &str, rule: &Rule) -> Result<Option<Grant>, LaunchError> {
        if !rule.sandbox {
            return Ok(None);
        }
        let program = self.program(name, rule)?;
        // Anyone who can read /proc sees every process's arguments.
        let hides = |kind: &Placeholder| matches!(kind, Placeholder::Any(_) | Placeholder::Secret(_));
        let others_hide = self.site.secret_in_arguments
            || self
                .policy
                .servers
                .iter()
                .any(|(other, rule)| other != name && rule.placeholders.values().any(hides));
        let system =
            sandbox::system_folders(!others_hide).into_iter().map(|path| self.fence.system(Path::new(path)));
        let home = Area::whole(self.site.homes().join(name));
        let mut grant =
            Grant { read: system.collect(), write: vec![home], network: rule.network, ..Grant::default() };

        let (_, settings) = environment::local(program, self.site);
        let named: Vec<_> = rule
            .read
            .iter()
            .chain(&rule.write)
            .chain(&rule.working_dir)
            .map(|path| self.site.expand(path))
            .collect();
        let unnamed = || program.code.iter().chain(&program.projects).chain(&settings);
        grant.links = unnamed().chain(&named).flat_map(|path| Route::to(path).links).collect();
        for path in unnamed() {
            let area = match self.fence.readable(path) {
                // A CA file that is kept beside our settings is not one of them.
                Err(_)
                    if path.is_file()
                        && path.extension().is_some_and(|ending| ending == "pem" || ending == "crt") =>
                {
                    Area::whole(path)
                }
                area => area?,
            };
            if self.redirectable(path).is_none() && !grant.read.iter().any(|known| known.covers(&area.root)) {
                grant.read.push(area);
            }
        }
        for path in rule.read.iter().chain(&rule.write) {
            grant.read.push(self.fence.readable(&self.named(path)?)?);
        }
        for path in &rule.write {
            grant.write.push(self.writable_by(rule, &self.named(path)?)?);
        }
        for path in &rule.sockets {
            grant.sockets.push(self.fence.readable(&self.named(path)?)?.root);
        }
        sandbox::can_enforce(&grant).map_err(LaunchError::Unenforceable)?;
        Ok(Some(grant))
    }

    /// What the owner would not expect of the rule's grants, to be said when they are made.
    pub fn caveats(&self, rule: &Rule) -> Vec<String> {
        let reads = rule.read.iter().map(|path| self.fence.readable(&self.site.expand(path)));
        let areas =
            reads.chain(rule.write.iter().map(|path| self.writable_by(rule, &self.site.expand(path))));
        let caveat = |area: Area| {
            let hidden = (!area.homes.is_empty()).then(|| "dot-entries, Library and bin".to_owned());
            let holes: Vec<_> = hidden
                .into_iter()
                .chain(area.except.iter().take(3).map(|hole| hole.display().to_string()))
                .collect();
            let more = if area.except.len() > 3 { " and more" } else { "" };
            format!(
                "The grant of {} leaves out {}{more}.{}",
                area.root.display(),
                holes.join(", "),
                sandbox::SPLIT_FOLDER
            )
        };
        areas.flatten().filter(|area| rule.sandbox && area.is_split_at(&area.root)).map(caveat).collect()
    }

    /// A path that the rule spells out, if it is fit for use.
    fn named(&self, path: &str) -> Result<PathBuf, LaunchError> {
        let path = self.site.expand(path);
        match self.redirectable(&path) {
            Some(link) => Err(LaunchError::Redirectable(link)),
            None if !path.exists() => Err(LaunchError::Missing(path)),
            None if !self.site.account.can_reach(&path) => {
                Err(LaunchError::Closed(path, self.site.account.name.clone()))
            }
            None => Ok(path),
        }
    }

    /// A server could have made such a link, to have the next spawn grant what it points to.
    fn redirectable(&self, path: &Path) -> Option<PathBuf> {
        let open = |area: &Area, link: &Path| {
            area.covers(link) && !link.parent().is_some_and(|folder| area.is_split_at(folder))
        };
        Route::to(path).links.into_iter().find(|link| self.writable.iter().any(|area| open(area, link)))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|area| area.covers(path))
    }
}
