//! The viewer of a trace: a confined process that turns records into lines for the owner.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use broker_disk::trace::{Kind, Record};
use broker_text::{Masker, Secret, head, printable};
use serde::Deserialize;

use super::context::Context;
use super::credentials::mask_credentials;
use super::{CONTEXT_LINE, RECORD_LINE};

/// How many characters of a message are shown without `--full`.
const SHORT_WIDTH: usize = 500;
/// Past this many, the requests that were never answered are forgotten.
const MAX_UNANSWERED: usize = 10_000;
/// A request with a longer id is not timed.
const MAX_ID: usize = 256;

pub struct View {
    name: String,
    is_full: bool,
    /// All that the server has had, since a process that is being replaced still has the old ones.
    secrets: HashSet<Secret>,
    masker: Masker,
    /// This and `instances` are keyed by the id that the spawner gave the process.
    descriptions: BTreeMap<u64, String>,
    instances: HashMap<u64, Instance>,
    /// When each was sent, by its process, whether it went to the server, and its id.
    unanswered: HashMap<(u64, bool, String), Duration>,
}

struct Instance {
    /// They are numbered in the order of their first messages.
    number: usize,
    is_described: bool,
}

#[derive(Deserialize)]
struct Envelope {
    id: serde_json::Value,
    method: Option<serde::de::IgnoredAny>,
}

impl View {
    pub fn new(name: &str, is_full: bool) -> Self {
        Self {
            name: name.into(),
            is_full,
            secrets: HashSet::new(),
            masker: Masker::default(),
            descriptions: BTreeMap::new(),
            instances: HashMap::new(),
            unanswered: HashMap::new(),
        }
    }

    /// Returns when `input` ends, or nobody reads `output` any more.
    pub fn run(mut self, input: impl BufRead, mut output: impl Write) -> Result<()> {
        for line in input.split(b'\n') {
            let mut shown = Vec::new();
            match line?.split_first() {
                Some((&CONTEXT_LINE, json)) => self.learn(serde_json::from_slice(json)?),
                Some((&RECORD_LINE, line)) => {
                    shown.extend(Record::parse(line).map(|record| self.show(&record)));
                }
                _ => {}
            }
            for line in self.describe_instances().into_iter().chain(shown) {
                match writeln!(output, "{line}") {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    fn learn(&mut self, context: Context) {
        self.secrets.extend(context.secrets);
        self.masker = Masker::new(&Vec::from_iter(self.secrets.iter().cloned()));
        self.descriptions.extend(context.instances);
    }

    /// The daemon says whom an instance is for a moment after its start, which may be after its first message.
    fn describe_instances(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (id, description) in &self.descriptions {
            if let Some(instance) = self.instances.get_mut(id).filter(|it| !it.is_described) {
                instance.is_described = true;
                lines.push(printable(&format!("#{} is {description}", instance.number)));
            }
        }
        lines
    }

    fn show(&mut self, record: &Record) -> String {
        let time = time_of_day(record.time);
        let arrow = match record.kind {
            Kind::Begun => {
                let name = &self.name;
                return format!(
                    "Tracing {name}: --> goes to it, <-- comes from it. Times are UTC."
                );
            }
            Kind::Missed => {
                let count = record.size;
                return format!("{time} {count} message(s) came too fast to be shown");
            }
            Kind::ToServer => "-->",
            Kind::FromServer => "<--",
        };
        let new = Instance {
            number: self.instances.len() + 1,
            is_described: false,
        };
        let number = self.instances.entry(record.process).or_insert(new).number;
        let took = match self.time_taken(record) {
            Some(took) => format!(" ({:.1} ms)", took.as_secs_f64() * 1000.0),
            None => String::new(),
        };
        format!("{time} #{number} {arrow}{took} {}", self.text_of(record))
    }

    /// Notes when a request was sent. For its answer, returns how long that took.
    fn time_taken(&mut self, record: &Record) -> Option<Duration> {
        let Envelope { id, method } = serde_json::from_slice(record.message).ok()?;
        let id = Some(id.to_string()).filter(|id| id.len() <= MAX_ID)?;
        let is_to_server = record.kind == Kind::ToServer;
        if method.is_none() {
            let sent = self.unanswered.remove(&(record.process, !is_to_server, id));
            return record.time.checked_sub(sent?);
        }
        if self.unanswered.len() == MAX_UNANSWERED {
            self.unanswered.clear();
        }
        self.unanswered
            .insert((record.process, is_to_server, id), record.time);
        None
    }

    /// The message is masked before it is shortened, so that no half of a secret is left.
    fn text_of(&self, record: &Record) -> String {
        let text = String::from_utf8_lossy(record.message);
        let is_cut = record.message.len() < record.size;
        let masked = mask_credentials(&match is_cut {
            true => self.masker.mask_start(&text),
            false => self.masker.mask(&text),
        });
        let shown = match self.is_full {
            true => &masked,
            false => head(&masked, SHORT_WIDTH),
        };
        if is_cut || shown.len() < masked.len() {
            return format!("{}… ({} bytes)", printable(shown), record.size);
        }
        printable(shown)
    }
}

/// `18:02:03.123`.
fn time_of_day(since_1970: Duration) -> String {
    let within_day = since_1970.as_millis() % 86_400_000;
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(within_day as u64);
    humantime::format_rfc3339_millis(time).to_string()[11..23].into()
}
