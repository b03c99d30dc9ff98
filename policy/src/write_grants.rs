//! What servers can write. For each one that depends on where all the others keep their code, since
//! a server that could change another's code would get that one's grants and secrets.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use broker_disk::paths::{self, ResolvedPath};
use broker_sandbox::Area;

use crate::exclusions::{below, with_links};
use crate::program::Programs;
use crate::{Excluded, Exclusions, Machine, Policy, Program, Rule};

pub struct WriteGrants<'a> {
    machine: &'a Machine,
    policy: &'a Policy,
    programs: Programs<'a>,
    /// The servers' private homes, which they can write without a grant.
    homes: Area,
    /// Each rule and the path that it names in `write`, by the place that the path leads to.
    grants: BTreeMap<PathBuf, Vec<(&'a Rule, PathBuf)>>,
    /// Finding this means looking at every rule's program, so it waits until it is needed.
    code: OnceCell<AllCode>,
}

/// Where all the rules' programs load code from.
struct AllCode {
    exclusions: Exclusions,
    projects: BTreeSet<PathBuf>,
}

impl<'a> WriteGrants<'a> {
    pub fn new(machine: &'a Machine, policy: &'a Policy) -> Self {
        let mut grants = BTreeMap::<_, Vec<_>>::new();
        for rule in policy.servers.values() {
            for path in rule.write.iter().map(|path| machine.expand(path)) {
                grants
                    .entry(paths::real(&path))
                    .or_default()
                    .push((rule, path));
            }
        }
        Self {
            machine,
            policy,
            programs: Programs::new(machine),
            homes: Area::whole(machine.homes()),
            grants,
            code: OnceCell::new(),
        }
    }

    /// What `rule`'s grant to write `path` covers. A server may write its own project, but not
    /// another's. A folder inside another's project is taken for data if the rule names it.
    pub fn area(&self, rule: &Rule, path: &Path) -> Result<Area, Excluded> {
        let code = self.code.get_or_init(|| self.find_all_code());
        let mut area = code.exclusions.writable(path)?;
        let own = with_links(projects(&self.programs.of(rule)));
        let others: Vec<_> = below(&code.projects, &area.root)
            .filter(|folder| !own.contains(*folder))
            .collect();
        // Only a supervisor can tell the documents in a project from its code.
        let opens_documents = rule.is_supervised();
        if !opens_documents && others.contains(&&area.root) {
            return Err(Excluded::Program(path.into()));
        }
        for project in others {
            if area.covers(project) {
                area.except.push(project.clone());
                if opens_documents {
                    area.projects.push(project.clone());
                }
            }
        }
        Ok(area)
    }

    /// Whether some server can change what is found at `path`.
    pub fn can_change(&self, path: &Path) -> bool {
        let mut steps = ResolvedPath::of(path).links_and_target();
        steps.any(|step| self.cover(&step))
    }

    /// Whether some server can write `path`, which must be free of links.
    pub fn cover(&self, path: &Path) -> bool {
        self.areas_covering(path).next().is_some()
    }

    /// Whether some server could replace `link`, and so choose what a grant through it reaches at
    /// the next start. No link can be made or replaced directly in a folder that has a hole below it.
    pub fn can_redirect(&self, link: &Path) -> bool {
        let is_in_split_folder =
            |area: &Area| link.parent().is_some_and(|folder| area.is_split_at(folder));
        self.areas_covering(link)
            .any(|area| !is_in_split_folder(&area))
    }

    fn areas_covering(&self, path: &Path) -> impl Iterator<Item = Area> {
        let grants = path
            .ancestors()
            .filter_map(|folder| self.grants.get(folder))
            .flatten();
        let areas = grants.filter_map(|(rule, granted)| self.area(rule, granted).ok());
        areas
            .chain([self.homes.clone()])
            .filter(move |area| area.covers(path))
    }

    /// The part of a rule's program that is kept from the servers.
    fn withheld_program(&self, rule: &Rule) -> Program {
        let mut program = self.programs.of(rule);
        if rule.editable {
            let script = program.script.take();
            program.code.retain(|path| Some(path) != script.as_ref());
            program.projects.clear();
            program.script_folder = None;
            program.preload_folders.clear();
        }
        program
    }

    fn find_all_code(&self) -> AllCode {
        let rules = self.policy.servers.values();
        let programs: Vec<_> = rules.map(|rule| self.withheld_program(rule)).collect();
        let read_only = programs
            .iter()
            .flat_map(|program| program.code.iter().chain(&program.shadowing));
        AllCode {
            exclusions: Exclusions::new(self.machine, read_only.cloned()),
            projects: with_links(programs.iter().flat_map(projects)),
        }
    }
}

fn projects(program: &Program) -> impl Iterator<Item = PathBuf> {
    program
        .projects
        .iter()
        .chain(&program.script_folder)
        .chain(&program.preload_folders)
        .cloned()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Sandbox;
    use broker_disk::Places;
    use broker_sandbox::Account;

    /// Two rules that share an interpreter, each with a script in a folder of its own under `~/code`.
    fn two_scripts(top: &Path) -> (Machine, Policy) {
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
        let machine = Machine::new(Places::in_home(top), account, Default::default());
        (
            machine,
            Policy {
                servers: ["app", "app-2"].map(rule).into(),
            },
        )
    }

    #[test]
    fn a_server_writes_beside_its_own_script_and_not_beside_anothers() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (machine, policy) = two_scripts(&top);
        let (writes, code) = (WriteGrants::new(&machine, &policy), top.join("code"));
        for (own, other) in [("app", "app-2"), ("app-2", "app")] {
            let area = writes.area(&policy.servers[own], &code).unwrap();
            let covers = |folder: &str, file: &str| area.covers(&code.join(folder).join(file));
            assert!(covers(own, "data") && !covers(own, "main.sh") && !covers(other, "data"));
            let basic = Rule {
                sandbox: Sandbox::Basic,
                ..policy.servers[own].clone()
            };
            assert!(writes.area(&basic, &code.join(other)).is_err());
        }
    }

    #[test]
    fn no_program_is_looked_at_for_a_link_outside_every_write_grant() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (machine, policy) = two_scripts(&top);
        let writes = WriteGrants::new(&machine, &policy);
        assert!(!writes.can_redirect(&top.join("notes/link")) && writes.code.get().is_none());
        assert!(writes.can_redirect(&top.join("code/data/link")));
        assert!(writes.can_redirect(&machine.homes().join("app/link")));
    }
}
