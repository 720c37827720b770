//! What the guards say to the model and to the user. What the model is told is part of the prefix that providers
//! cache and sign, so a change here restarts the cache of every conversation under way.

use super::run::{Milestone, Overrun, Severity, Standing};
use crate::core::counted;
use crate::session::loops::Loop;

/// A reply without a tool call would end the agent's run.
const GO_ON: &str =
    "Write it in the same reply as your next tool call, or with a comment tool, and carry on.";

pub const CLEARED: &str = "[steadfast removed this old result to fit the context]";

fn how_to_post(wanted: [bool; 2]) -> String {
    let ways = [
        "a checkpoint (begin with \"Checkpoint:\", then give your key findings and what is still unknown)",
        "a plan (begin with \"Implementation plan:\", then list the files that you will modify, and how)",
    ];
    let ways: Vec<_> =
        ways.into_iter().zip(wanted).filter_map(|(way, is_wanted)| is_wanted.then_some(way)).collect();
    ways.join(" and ")
}

/// `grace` is how many more reads will pass.
pub fn prompt(reads: u32, grace: u32, wanted: [bool; 2]) -> String {
    let (reads, what) = (counted(reads.into(), "read"), how_to_post(wanted));
    let otherwise = match grace {
        0 => "further reads are blocked".into(),
        _ => {
            format!("you have a grace of {}, and after that reads are blocked", counted(grace.into(), "read"))
        }
    };
    format!(
        "[steadfast] You have used {reads}. Before you read more, post {what}. Until you do, {otherwise}. {GO_ON}"
    )
}

pub fn overrun(Overrun { read, severity, blocked_from, wanted }: Overrun) -> String {
    let what = how_to_post(wanted);
    match severity {
        Severity::Warning => format!(
            "[steadfast] Warning: read {read} is over the budget. Post {what}, or reads are blocked from read {blocked_from}."
        ),
        Severity::FinalWarning => format!(
            "[steadfast] Final warning: read {read} is over the budget, and further reads are blocked. Post {what} now."
        ),
        Severity::Blocked => format!(
            "[steadfast] Error: read {read} is blocked, and its result is withheld. To read again, post {what}. {GO_ON}"
        ),
    }
}

pub fn repetition(found: Loop) -> String {
    match found.period {
        1 => "the same call has had the same result again and again".into(),
        calls => format!("the same {calls} calls have had the same results again and again"),
    }
}

pub fn loop_warning(found: Loop) -> String {
    let what = repetition(found);
    format!(
        "[steadfast] Warning: you are in a loop: {what}. Try another approach, or say what is in your way."
    )
}

pub fn note(dropped_turns: usize, standing: Standing) -> String {
    let mut note = format!(
        "[steadfast] To fit the context, {} of this conversation had to be removed. At that point you were at \
        iteration {} since the user's last message, with {} used.",
        counted(dropped_turns as u64, "earlier turn"),
        standing.iterations + 1,
        counted(standing.reads.into(), "read"),
    );
    for milestone in Milestone::ALL.into_iter().filter(|milestone| standing.posted[*milestone as usize]) {
        note += &format!(" You had posted your {}.", milestone.name());
    }
    let due = Milestone::ALL.map(|milestone| standing.is_due(milestone));
    if due.contains(&true) {
        note += &format!(" You had yet to post {}.", how_to_post(due));
    }
    note + " Carry on from the turns that follow; do not start again."
}

/// The end of a run, for its user.
pub fn ending(why: &str, standing: Standing, remedy: &str) -> String {
    let [checkpoint, plan] = standing.posted.map(|is_posted| if is_posted { "posted" } else { "not posted" });
    let ask = match standing.posted {
        [_, true] => "carry out the rest of its plan",
        [true, false] => "turn its findings into a plan",
        [false, false] => "sum up what it has found, or take a narrower task",
    };
    format!(
        "the run was stopped because {why}. Iterations: {}. Reads: {}. Checkpoint: {checkpoint}. Plan: {plan}. \
        Next steps: send a new message, which starts a new run, and ask the agent to {ask}; or {remedy}.",
        standing.iterations, standing.reads,
    )
}
