//! The loop of a repair: ask, check, and ask again with the complaint.

use super::flaw::Flaw;
use super::job::Job;
use super::report::Report;
use crate::core::off_thread;
use crate::dialect::choices::Ending;

pub struct Completion {
    pub text: String,
    pub ending: Ending,
}

/// Whatever answers an envelope.
pub trait Model: Send {
    /// `rejected` counts the replies before this one, for the planner to back off by.
    fn complete(
        &mut self,
        system: String,
        user: String,
        rejected: u32,
    ) -> impl Future<Output = Result<Completion, String>> + Send;
}

/// What the user's compiler or tests said against some code.
pub struct Objection {
    pub output: String,
    pub error_count: Option<u32>,
}

/// The user's own judge of a patch.
pub trait Check: Send {
    fn run(&mut self, code: &str) -> impl Future<Output = Result<Option<Objection>, String>> + Send;
}

/// No judge but ours: nothing is run.
pub struct Unchecked;

impl Check for Unchecked {
    async fn run(&mut self, _: &str) -> Result<Option<Objection>, String> {
        Ok(None)
    }
}

/// Asks `model` for a patch until one passes our checks and `check`, or the attempts run out.
pub async fn repair(mut job: Job, model: &mut impl Model, check: &mut impl Check) -> Report {
    let mut attempts = 0;
    let (sent, result) = loop {
        let (envelope, json, judged);
        (job, (json, envelope)) = with(job, |job| {
            let envelope = job.envelope(jiff::Timestamp::now());
            (serde_json::to_string(&envelope).expect("an envelope is JSON"), envelope)
        })
        .await;
        attempts += 1;
        let reply = match model.complete(envelope.system_prompt(), json, attempts - 1).await {
            Ok(reply) => reply,
            Err(error) => break (envelope, Err(error)),
        };
        (job, judged) = with(job, move |job| match reply.ending {
            Ending::Finished => job.judge(&reply.text),
            Ending::OutOfTokens => Err(job.reject(Flaw::Cut.to_string())),
            _ => Err(job.reject(Flaw::Incomplete.to_string())),
        })
        .await;
        let (complaint, stall) = match judged {
            Err(complaint) => (complaint, None),
            Ok(patch) => match check.run(&patch.code).await {
                Ok(Some(objection)) => {
                    (job.check_failed(patch, &objection.output, objection.error_count), job.exhausted())
                }
                verdict => break (envelope, verdict.map(|_| Some(patch))),
            },
        };
        if stall.is_some() || attempts >= job.max_attempts() {
            break (
                envelope,
                Err(format!("attempt {attempts} was rejected: {}", stall.unwrap_or(complaint))),
            );
        }
    };
    off_thread(move || job.report(attempts, Some(sent), result)).await
}

/// Lends the job to a thread on which parsing stalls no connection.
async fn with<T: Send + 'static>(
    mut job: Job,
    work: impl FnOnce(&mut Job) -> T + Send + 'static,
) -> (Job, T) {
    off_thread(move || {
        let done = work(&mut job);
        (job, done)
    })
    .await
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::repair::Settings;
    use crate::repair::job::{History, Task};

    #[derive(Default)]
    struct Scripted {
        replies: Vec<String>,
        envelopes: Vec<Value>,
        waits: Vec<u32>,
    }

    impl Model for Scripted {
        async fn complete(&mut self, _: String, user: String, rejected: u32) -> Result<Completion, String> {
            self.waits.extend((rejected > 0).then_some(rejected));
            self.envelopes.push(serde_json::from_str(&user).unwrap());
            Ok(Completion { text: self.replies.remove(0), ending: Ending::Finished })
        }
    }

    /// Counts each `bad` as an error.
    struct CountsBad;

    impl Check for CountsBad {
        async fn run(&mut self, code: &str) -> Result<Option<Objection>, String> {
            let line = code.lines().position(|line| line.contains("bad"));
            let error_count = Some(code.matches("bad").count() as u32);
            Ok(line.map(|line| Objection { output: format!("line {}", line + 1), error_count }))
        }
    }

    async fn run(max_attempts: u32, replies: &[&str]) -> (Report, Scripted) {
        let code = "def a():\r\n    bad\r\ndef b():\r\n    bad\r\n".into();
        let task = Task { code, error: "line 2".into(), error_count: Some(2), ..Task::default() };
        let job =
            Job::new(task, Settings { max_attempts, ..Settings::default() }, History::default()).unwrap();
        let replies = replies.iter().map(|code| format!("```\n{code}\n```")).collect();
        let mut model = Scripted { replies, ..Scripted::default() };
        (repair(job, &mut model, &mut CountsBad).await, model)
    }

    #[tokio::test]
    async fn attempts_build_on_a_patch_that_the_check_ran_on() {
        let (report, model) = run(3, &["def a():\n    ok", "def b(:", "def b():\n    ok"]).await;
        assert_eq!((report.success, report.attempts, model.waits), (true, 3, vec![1, 2]));
        assert_eq!(report.code, "def a():\r\n    ok\r\ndef b():\r\n    ok\r\n");
        let [_, second, third] = &model.envelopes[..] else { panic!() };
        assert_eq!(second["context"]["wider_context"]["function_name"], "b");
        assert_eq!(second["trend"]["errors"], "falling");
        let status = &second["last_attempt_status"];
        assert_eq!((&status["errors_resolved"], &status["error_delta"]), (&json!(1), &json!(-1)));
        assert_eq!(third["last_envelope"]["metadata"]["attempt"], 2);
        assert_eq!(third["last_envelope"]["last_envelope"], Value::Null);
    }

    #[tokio::test]
    async fn a_stalled_repair_stops_before_its_attempts_run_out() {
        let (report, _) =
            run(9, &["def a():\n    bad(1)", "def a():\n    bad(2)", "def a():\n    bad(3)"]).await;
        assert_eq!((report.success, report.attempts, report.diff.as_str()), (false, 3, ""));
        assert!(report.error.unwrap().contains("stopped falling"));
    }
}
