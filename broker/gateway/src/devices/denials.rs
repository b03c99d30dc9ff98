//! Telling a caller that the server's sandbox denied something while its call failed.
//!
//! The device says so before it lets the denied system call return, so the news is here before the
//! server's own answer is.

use broker_mcp::{Error, Json, Method, Object, Outcome, code};
use broker_schema::DenialAdvice;
use broker_text::head;
use parking_lot::Mutex;

/// The device writes these texts, and they go into results and pages.
pub const MAX_ADVICE: usize = 4096;

#[derive(Default)]
pub struct Denials(Mutex<State>);

#[derive(Default)]
struct State {
    calls_in_flight: usize,
    calls_begun: u64,
    /// How many denials there have been.
    count: u64,
    /// The latest of either sort, each with the count that it brought.
    notable: Option<(u64, String)>,
    routine: Option<(u64, String)>,
}

/// One call, from its start.
pub struct Watch<'a> {
    denials: &'a Denials,
    count_before: u64,
    /// Absent if another call was in flight.
    begun_alone_as: Option<u64>,
}

impl Denials {
    pub fn happened(&self, denial: &DenialAdvice) {
        let mut state = self.0.lock();
        state.count += 1;
        let latest = Some((state.count, head(&denial.advice, MAX_ADVICE).into()));
        match denial.is_routine {
            true => state.routine = latest,
            false => state.notable = latest,
        }
    }

    /// `None` for a method that does no work of the server's.
    pub fn watch(&self, method: &Method) -> Option<Watch<'_>> {
        if !matches!(
            method,
            Method::CallTool | Method::ReadResource | Method::GetPrompt
        ) {
            return None;
        }
        let mut state = self.0.lock();
        state.calls_in_flight += 1;
        state.calls_begun += 1;
        Some(Watch {
            denials: self,
            count_before: state.count,
            begun_alone_as: (state.calls_in_flight == 1).then_some(state.calls_begun),
        })
    }
}

impl Watch<'_> {
    /// Adds advice to a failure, if something was denied during the call.
    pub fn explain(self, outcome: Outcome, server: &str) -> Outcome {
        let Some(advice) = self.advice(server) else {
            return outcome;
        };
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

    fn advice(&self, server: &str) -> Option<String> {
        let state = self.denials.0.lock();
        let since = |latest: &Option<(u64, String)>| {
            let (_, advice) = latest
                .as_ref()
                .filter(|(count, _)| *count > self.count_before)?;
            Some(advice.clone())
        };
        if self.begun_alone_as == Some(state.calls_begun) {
            return since(&state.notable).or_else(|| since(&state.routine));
        }
        // The path or host may be one that another client's call has named.
        since(&state.notable).map(|_| {
            format!(
                "{server} was denied something meanwhile. To see what, run on the device: \
                 broker ctl server grant {server} --denied"
            )
        })
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.denials.0.lock().calls_in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deny(denials: &Denials, advice: &str, is_routine: bool) {
        let advice = advice.into();
        denials.happened(&DenialAdvice { advice, is_routine });
    }

    fn fail(watch: Option<Watch>) -> String {
        let outcome = watch
            .unwrap()
            .explain(Err(Error::invalid_params("failed")), "s");
        outcome.unwrap_err().to_string()
    }

    #[test]
    fn a_failure_gets_the_most_telling_denial_of_its_own_time() {
        let denials = Denials::default();
        let watch = denials.watch(&Method::CallTool);
        deny(&denials, "notable", false);
        deny(&denials, "routine", true);
        assert_eq!(fail(watch), "failed\nbroker: notable");
        assert_eq!(fail(denials.watch(&Method::CallTool)), "failed");
    }

    #[test]
    fn calls_that_overlap_do_not_learn_each_others_paths() {
        let denials = Denials::default();
        let watches = [(); 2].map(|()| denials.watch(&Method::CallTool));
        deny(&denials, "/private/path", false);
        for message in watches.map(fail) {
            assert!(message.ends_with("grant s --denied") && !message.contains("/private"));
        }
    }
}
