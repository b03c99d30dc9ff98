//! What servers can write, which for each one depends on where all the others keep their code.
#![forbid(unsafe_code)]

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::program::Programs;
use crate::reach::{Area, Fence, OutOfReach, below, stops};
use crate::route::Route;
use crate::{Policy, Program, Rule, Site};

pub struct Writes<'a> {
    site: &'a Site,
    policy: &'a Policy,
    programs: Programs<'a>,
    homes: Area,
    /// Every write grant, by the place that it leads to.
    grants: BTreeMap<PathBuf, Vec<(&'a Rule, PathBuf)>>,
    /// Takes a look at every rule's program, so it waits until a write grant is in question.
    code: OnceCell<Code>,
}

struct Code {
    fence: Fence,
    projects: BTreeSet<PathBuf>,
}

impl<'a> Writes<'a> {
    pub fn new(site: &'a Site, policy: &'a Policy) -> Self {
        let mut grants = BTreeMap::<_, Vec<_>>::new();
        for rule in policy.servers.values() {
            for path in rule.write.iter().map(|path| site.expand(path)) {
                grants
                    .entry(Route::to(&path).real)
                    .or_default()
                    .push((rule, path));
            }
        }
        let (programs, homes) = (Programs::new(site), Area::whole(site.homes()));
        Self {
            site,
            policy,
            programs,
            homes,
            grants,
            code: OnceCell::new(),
        }
    }

    /// A server may write its own project, but not another's. A folder inside one, once named, is data.
    pub fn area(&self, rule: &Rule, path: &Path) -> Result<Area, OutOfReach> {
        let code = self.code.get_or_init(|| self.survey());
        let mut area = code.fence.writable(path)?;
        let own = stops(projects(&self.programs.of(rule)));
        let others: Vec<_> = below(&code.projects, &area.root)
            .filter(|folder| !own.contains(*folder))
            .collect();
        if others.contains(&&area.root) {
            return Err(OutOfReach::Program(path.into()));
        }
        area.leave_out(others);
        Ok(area)
    }

    /// Whether some server can write `path`, which must be free of links.
    pub fn cover(&self, path: &Path) -> bool {
        self.areas_over(path).next().is_some()
    }

    /// Whether some server could have made `link`, to have the next spawn grant what it points to.
    pub fn can_redirect(&self, link: &Path) -> bool {
        self.areas_over(link)
            .any(|area| !link.parent().is_some_and(|folder| area.is_split_at(folder)))
    }

    fn areas_over(&self, path: &Path) -> impl Iterator<Item = Area> {
        let grants = path
            .ancestors()
            .filter_map(|folder| self.grants.get(folder))
            .flatten();
        let areas = grants.filter_map(|(rule, granted)| self.area(rule, granted).ok());
        areas
            .chain([self.homes.clone()])
            .filter(move |area| area.covers(path))
    }

    fn survey(&self) -> Code {
        let programs: Vec<_> = self
            .policy
            .servers
            .values()
            .map(|rule| self.programs.of(rule))
            .collect();
        let fixed = programs
            .iter()
            .flat_map(|program| [&program.code, &program.exposed])
            .flatten();
        Code {
            fence: Fence::new(self.site, fixed.cloned()),
            projects: stops(programs.iter().flat_map(projects)),
        }
    }
}

fn projects(program: &Program) -> impl Iterator<Item = PathBuf> {
    program.projects.iter().chain(&program.beside).cloned()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{Account, Places};

    /// Two rules that share an interpreter, each with a script in a folder of its own under `~/code`.
    fn two_scripts(top: &Path) -> (Site, Policy) {
        let rule = |name: &str| {
            fs::create_dir_all(top.join("code").join(name)).unwrap();
            let (args, write) = (
                vec![format!("~/code/{name}/main.sh")],
                vec!["~/code".into()],
            );
            (
                name.into(),
                Rule {
                    command: "sh".into(),
                    args,
                    write,
                    ..Rule::default()
                },
            )
        };
        let account = Account {
            name: "a".into(),
            uid: 1,
            gid: 1,
            home: top.into(),
        };
        let site = Site::new(Places::in_home(top), account, Default::default());
        (
            site,
            Policy {
                servers: ["app", "app-2"].map(rule).into(),
            },
        )
    }

    #[test]
    fn a_server_writes_beside_its_own_script_and_not_beside_anothers() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (site, policy) = two_scripts(&top);
        let (writes, code) = (Writes::new(&site, &policy), top.join("code"));
        for (own, other) in [("app", "app-2"), ("app-2", "app")] {
            let area = writes.area(&policy.servers[own], &code).unwrap();
            let covers = |folder: &str, file: &str| area.covers(&code.join(folder).join(file));
            assert!(covers(own, "data") && !covers(own, "main.sh") && !covers(other, "data"));
            assert!(
                writes
                    .area(&policy.servers[own], &code.join(other))
                    .is_err()
            );
        }
    }

    #[test]
    fn no_program_is_looked_at_for_a_link_outside_every_write_grant() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (site, policy) = two_scripts(&top);
        let writes = Writes::new(&site, &policy);
        assert!(!writes.can_redirect(&top.join("notes/link")) && writes.code.get().is_none());
        assert!(writes.can_redirect(&top.join("code/data/link")));
        assert!(writes.can_redirect(&site.homes().join("app/link")));
    }
}
