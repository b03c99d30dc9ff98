//! Telling a caller that its instance's sandbox denied something while its call failed.
//!
//! The device says so before it lets the denied system call return, so the news is here before the
//! server's own answer is.

use std::sync::atomic::{AtomicU64, Ordering};

use broker_mcp::{Error, Json, Object, Outcome, code};
use broker_schema::DenialAdvice;
use broker_text::head;
use parking_lot::Mutex;

/// Advice is cut to this many bytes, since the device writes it and it goes into results and pages.
pub const MAX_ADVICE: usize = 4096;

#[derive(Default)]
pub struct Denials {
    /// How many there have been. Most calls only compare this before and after.
    count: AtomicU64,
    latest: Mutex<Latest>,
}

/// The latest denial of either sort, each with the count that it brought.
#[derive(Default)]
struct Latest {
    notable: Option<(u64, String)>,
    routine: Option<(u64, String)>,
}

impl Denials {
    pub fn happened(&self, denial: &DenialAdvice) {
        let mut latest = self.latest.lock();
        let count = self.count.fetch_add(1, Ordering::SeqCst) + 1;
        let advice = Some((count, head(&denial.advice, MAX_ADVICE).into()));
        if denial.is_routine {
            latest.routine = advice;
        } else {
            latest.notable = advice;
        }
    }

    pub fn count(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }

    /// Advice on what was denied since the count was `before`. Unless the process is the caller's alone,
    /// the path or host may be one that another's call has named, and is left out.
    pub fn advice(&self, before: u64, is_callers_alone: bool, server: &str) -> Option<String> {
        let latest = self.latest.lock();
        let since = |latest: &Option<(u64, String)>| {
            let (_, advice) = latest.as_ref().filter(|(count, _)| *count > before)?;
            Some(advice.clone())
        };
        if is_callers_alone {
            return since(&latest.notable).or_else(|| since(&latest.routine));
        }
        since(&latest.notable).map(|_| {
            format!(
                "{server} was denied something meanwhile. To see what, run on the device: \
                 broker ctl server grant {server} --denied"
            )
        })
    }
}

/// Adds `advice` to an outcome, if that is a failure.
pub fn explain(outcome: Outcome, advice: &str) -> Outcome {
    let note = format!("broker: {advice}");
    match outcome {
        Ok(result) if result.get("isError").and_then(Json::read) == Some(true) => {
            let mut content = result
                .get("content")
                .and_then(Json::items)
                .unwrap_or_default();
            content.push(
                Object::new()
                    .with("type", "text")
                    .with("text", note.as_str())
                    .into(),
            );
            Ok(result.with("content", content))
        }
        // The report of a server that has died has its own advice.
        Err(error) if error.code() != code::UNAVAILABLE => {
            let message = format!("{error}\n{note}");
            Err(Error(error.0.with("message", message.as_str())))
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deny(denials: &Denials, advice: &str, is_routine: bool) {
        let advice = advice.into();
        denials.happened(&DenialAdvice { advice, is_routine });
    }

    #[test]
    fn a_failure_gets_the_most_telling_denial_of_its_own_time() {
        let denials = Denials::default();
        deny(&denials, "notable", false);
        deny(&denials, "routine", true);
        let advice = denials.advice(0, true, "s").unwrap();
        let failure = explain(Err(Error::invalid_params("failed")), &advice);
        assert_eq!(failure.unwrap_err().to_string(), "failed\nbroker: notable");
        assert_eq!(denials.advice(denials.count(), true, "s"), None);
    }

    #[test]
    fn callers_that_share_a_process_do_not_learn_each_others_paths() {
        let denials = Denials::default();
        deny(&denials, "/private/path", false);
        let advice = denials.advice(0, false, "s").unwrap();
        assert!(advice.ends_with("grant s --denied") && !advice.contains("/private"));
    }
}
