//! From an allowed server to its launch.
#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};

use crate::memo::Memo;
use crate::program::Programs;
use crate::reach::{Area, Fence, OutOfReach};
use crate::route::Route;
use crate::text::url_password;
use crate::writes::Writes;
use crate::{Allowed, Grant, Launch, Policy, Program, Rule, Site, Variables, environment, sandbox};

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

/// One look at the disk on behalf of a whole policy. It remembers what it saw, so use it at once and drop it.
pub struct Planner<'a> {
    site: &'a Site,
    homes: PathBuf,
    /// For reading only: it knows no rule's program.
    fence: Fence,
    writes: Writes<'a>,
    /// The rules that put a secret on a command line.
    secretive: Vec<&'a String>,
    programs: Programs<'a>,
    system: Memo<bool, Vec<Area>>,
    settings: Memo<bool, (Variables, Vec<PathBuf>)>,
    needs: Memo<PathBuf, Result<Need, OutOfReach>>,
}

/// A path that a program needs and its rule doesn't name.
#[derive(Clone)]
struct Need {
    /// Absent if a server could redirect the path.
    area: Option<Area>,
    links: Vec<PathBuf>,
}

impl<'a> Planner<'a> {
    pub fn new(site: &'a Site, policy: &'a Policy) -> Self {
        let secretive = policy
            .servers
            .iter()
            .filter(|(_, rule)| rule.has_secret_argument());
        Self {
            site,
            homes: site.homes(),
            fence: Fence::new(site, []),
            writes: Writes::new(site, policy),
            secretive: secretive.map(|(name, _)| name).collect(),
            programs: Programs::new(site),
            system: Memo::new(),
            settings: Memo::new(),
            needs: Memo::new(),
        }
    }

    pub fn launch(&self, allowed: Allowed) -> Result<Launch, LaunchError> {
        let (name, rule) = (allowed.name, allowed.rule);
        let program = self.program(rule)?;
        let (home, grant) = (self.homes.join(name), self.grant_for(name, rule, &program)?);
        let working_dir = rule
            .working_dir
            .as_ref()
            .map_or(Ok(home.clone()), |folder| self.named(folder))?;
        if program.trusts_working_dir(rule)
            && rule.working_dir.is_some()
            && self.writes.cover(&Route::to(&working_dir).real)
        {
            return Err(LaunchError::LauncherFolder(working_dir));
        }
        let (local, _) = self.settings(&program);
        let passwords = local
            .values()
            .chain(&allowed.secrets)
            .filter_map(|value| url_password(value));
        let secrets = passwords
            .map(str::to_owned)
            .chain(allowed.secrets.iter().cloned())
            .collect();
        Ok(Launch {
            name: name.into(),
            env: environment::build(&allowed, &program, &home, local, self.site),
            program: program.file,
            args: allowed.args,
            home,
            working_dir,
            account: self.site.account.clone(),
            grant,
            tools: rule.tools.clone(),
            secrets,
        })
    }

    /// What the rule's sandbox lets through, if it has one. Fails if its program could not start.
    pub fn grant(&self, name: &str, rule: &Rule) -> Result<Option<Grant>, LaunchError> {
        self.grant_for(name, rule, &self.program(rule)?)
    }

    fn program(&self, rule: &Rule) -> Result<Program, LaunchError> {
        let program = self.programs.of(rule);
        if !program.exists {
            return Err(LaunchError::NoProgram(rule.command.clone()));
        }
        if program.is_closed {
            return Err(LaunchError::Closed(
                program.file,
                self.site.account.name.clone(),
            ));
        }
        Ok(program)
    }

    fn grant_for(
        &self,
        name: &str,
        rule: &Rule,
        program: &Program,
    ) -> Result<Option<Grant>, LaunchError> {
        if !rule.sandbox {
            return Ok(None);
        }
        let home = Area::whole(self.homes.join(name));
        let mut grant = Grant {
            read: self.system(name),
            write: vec![home],
            network: rule.network,
            ..Grant::default()
        };

        let (_, settings) = self.settings(program);
        for path in program
            .code
            .iter()
            .chain(&program.projects)
            .chain(&settings)
        {
            let Need { area, links } = self.needs.get(path.clone(), || self.need(path))?;
            let area = area.filter(|area| !grant.read.iter().any(|known| known.covers(&area.root)));
            grant.read.extend(area);
            grant.links.extend(links);
        }
        for path in rule.read.iter().chain(&rule.write).chain(&rule.working_dir) {
            grant.links.extend(Route::to(&self.site.expand(path)).links);
        }
        for path in rule.read.iter().chain(&rule.write) {
            grant.read.push(self.fence.readable(&self.named(path)?)?);
        }
        for path in &rule.write {
            grant
                .write
                .push(self.writes.area(rule, &self.named(path)?)?);
        }
        for path in &rule.sockets {
            grant
                .sockets
                .push(self.fence.readable(&self.named(path)?)?.root);
        }
        sandbox::can_enforce(&grant).map_err(LaunchError::Unenforceable)?;
        Ok(Some(grant))
    }

    fn system(&self, name: &str) -> Vec<Area> {
        // Anyone who can read /proc sees every process's arguments.
        let processes =
            !self.site.secret_in_arguments && self.secretive.iter().all(|other| *other == name);
        self.system.get(processes, || {
            sandbox::system_folders(processes)
                .into_iter()
                .map(|path| self.fence.system(Path::new(path)))
                .collect()
        })
    }

    fn settings(&self, program: &Program) -> (Variables, Vec<PathBuf>) {
        let is_launcher = program.is_launcher();
        self.settings
            .get(is_launcher, || environment::local(is_launcher, self.site))
    }

    fn need(&self, path: &Path) -> Result<Need, OutOfReach> {
        let area = match self.fence.readable(path) {
            // A CA file that is kept beside our settings is not one of them.
            Err(_)
                if path.is_file()
                    && path
                        .extension()
                        .is_some_and(|ending| ending == "pem" || ending == "crt") =>
            {
                Area::whole(path)
            }
            area => area?,
        };
        let links = Route::to(path).links;
        let is_firm = !links.iter().any(|link| self.writes.can_redirect(link));
        Ok(Need {
            area: is_firm.then_some(area),
            links,
        })
    }

    /// A path that the rule spells out, if it is fit for use.
    fn named(&self, path: &str) -> Result<PathBuf, LaunchError> {
        let path = self.site.expand(path);
        match Route::to(&path)
            .links
            .into_iter()
            .find(|link| self.writes.can_redirect(link))
        {
            Some(link) => Err(LaunchError::Redirectable(link)),
            None if !path.exists() => Err(LaunchError::Missing(path)),
            None if !self.site.account.can_reach(&path) => {
                Err(LaunchError::Closed(path, self.site.account.name.clone()))
            }
            None => Ok(path),
        }
    }
}
