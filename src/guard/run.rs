//! Follows a run, turn by turn: all that the agent has done since its user's last message. What is decided of a turn
//! depends on nothing after it, so it is the same on every later request.

use serde::{Deserialize, Serialize};

use super::prune::Landmark;
use super::recognize::{self, Said};
use super::settings::workflow::{Loops, Workflow};
use crate::dialect::conversation::shell::ShellCall;
use crate::dialect::conversation::turns::{Answered, Turn};
use crate::dialect::conversation::{Message, Speaker, escaped};
use crate::session::loops::{self, LONGEST_CYCLE, Loop, ToolUse};

crate::named_enum! {
    pub enum Milestone {
        Checkpoint = "checkpoint",
        Plan = "plan",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// The read at which the milestone is asked for.
    pub reads: u32,
    /// Further reads that pass with a warning.
    #[serde(default)]
    pub grace: u32,
    #[serde(default)]
    pub phrases: Vec<String>,
}

impl Budget {
    /// The first read that may be blocked.
    pub fn blocked_from(&self) -> u32 {
        self.reads.saturating_add(self.grace).saturating_add(1)
    }
}

/// A pattern may begin or end with `*`.
fn is_listed(name: &[u8], patterns: &[String]) -> bool {
    patterns.iter().any(|pattern| {
        let word = pattern.trim_matches('*').as_bytes();
        let Some(spare) = name.len().checked_sub(word.len()) else { return false };
        let first = if pattern.ends_with('*') { 0 } else { spare };
        let last = if pattern.starts_with('*') { spare } else { 0 };
        (first..=last).any(|at| name[at..at + word.len()].eq_ignore_ascii_case(word))
    })
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Standing {
    /// The model's replies so far.
    pub iterations: u32,
    pub reads: u32,
    /// By milestone, as is `asked`.
    pub posted: [bool; 2],
    pub asked: [bool; 2],
}

impl Standing {
    pub fn is_due(&self, milestone: Milestone) -> bool {
        self.asked[milestone as usize] && !self.posted[milestone as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Warning,
    FinalWarning,
    Blocked,
}

/// A read past a budget.
#[derive(Debug, Clone, Copy)]
pub struct Overrun {
    pub read: u32,
    pub severity: Severity,
    /// The first read that is blocked.
    pub blocked_from: u32,
    /// By milestone: what is overdue.
    pub wanted: [bool; 2],
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Verdict {
    pub overrun: Option<Overrun>,
    pub circling: Option<Loop>,
}

/// What the workflow guards make of one turn.
#[derive(Debug, Default)]
pub struct Findings {
    /// By milestone, as is `asked`: those that this turn's reply is the first in its run to post.
    pub posted: [bool; 2],
    /// One for each result.
    pub verdicts: Vec<Verdict>,
    /// The milestones to ask for after the results.
    pub asked: [bool; 2],
    /// Once the turn is over. If the user speaks in it, a new run has begun.
    pub standing: Standing,
    pub landmarks: Vec<Landmark>,
}

/// One for each turn. With `reads_replies`, the model's words are searched for checkpoints and plans.
pub fn follow(
    workflow: &Workflow,
    messages: &[Message],
    turns: &[Turn],
    reads_replies: bool,
) -> Vec<Findings> {
    let new_run = || Run { workflow, standing: Standing::default(), uses: Vec::new() };
    let mut run = new_run();
    let opening =
        Findings { verdicts: vec![Verdict::default(); turns[0].results.len()], ..Findings::default() };
    let later = turns[1..].iter().map(|turn| {
        let mut findings = Findings::default();
        run.standing.iterations += 1;
        let replies = messages[turn.messages.clone()].iter().filter(|it| it.speaker == Speaker::Assistant);
        replies.filter(|_| reads_replies).for_each(|reply| run.hear(reply, &mut findings));
        findings.verdicts = turn.results.iter().map(|answered| run.judge(answered)).collect();
        match turn.user {
            Some(_) => run = new_run(),
            None => findings.asked = run.ask(),
        }
        Findings { standing: run.standing, ..findings }
    });
    [opening].into_iter().chain(later).collect()
}

struct Run<'a> {
    workflow: &'a Workflow,
    standing: Standing,
    uses: Vec<ToolUse<'a>>,
}

impl<'a> Run<'a> {
    fn hear(&mut self, reply: &Message, findings: &mut Findings) {
        let workflow = self.workflow;
        let has_own_phrases = workflow.budgets().iter().flatten().any(|budget| !budget.phrases.is_empty());
        let comments = reply.calls().filter(|call| is_listed(call.name, &workflow.comment_tools));
        let texts = reply.texts().filter(|text| has_own_phrases || recognize::may_post(text.escaped()));
        for text in texts.map(|text| escaped::decode(text.escaped())).chain(comments.map(|it| it.words())) {
            let said = Said::new(&text);
            let (is_first, is_headed) = (self.first_posts(&said), said.headings());
            for (index, milestone) in Milestone::ALL.into_iter().enumerate() {
                self.standing.posted[index] |= is_first[index];
                findings.posted[index] |= is_first[index];
                findings.landmarks.extend(is_first[index].then_some(Landmark::First(milestone)));
                findings.landmarks.extend(is_headed[index].then_some(Landmark::Headed(milestone)));
            }
        }
    }

    /// By milestone: whether `said` posts one that the run did not have.
    fn first_posts(&self, said: &Said) -> [bool; 2] {
        let [checkpoint, plan] = self.workflow.budgets();
        let phrases = |budget: Option<&'a Budget>| budget.map_or(&[][..], |budget| &budget.phrases);
        let is_nearly_due = checkpoint.is_some_and(|budget| self.standing.reads + 1 >= budget.reads);
        let [has_checkpoint, has_plan] = self.standing.posted;
        let is_checkpoint = !has_checkpoint && said.is_checkpoint(phrases(checkpoint), is_nearly_due);
        [is_checkpoint, !has_plan && said.is_plan(phrases(plan), is_checkpoint)]
    }

    fn judge(&mut self, answered: &Answered<'a>) -> Verdict {
        let rounds = self.workflow.loop_rounds;
        let circling = answered.call.filter(|_| self.workflow.loops == Loops::Warn).and_then(|call| {
            self.uses.push(ToolUse::new(&call, answered.result));
            loops::find(&self.uses[self.uses.len().saturating_sub(rounds * LONGEST_CYCLE)..], rounds)
        });
        Verdict { circling, overrun: self.is_read(answered).then(|| self.count_read()).flatten() }
    }

    fn is_read(&self, answered: &Answered) -> bool {
        let shell_call = || answered.call.as_ref().and_then(ShellCall::of);
        is_listed(answered.call.map_or(answered.result.name, |call| call.name), &self.workflow.read_tools)
            || self.workflow.shell_reads && shell_call().is_some_and(|call| call.is_plain_read())
    }

    fn count_read(&mut self) -> Option<Overrun> {
        self.standing.reads += 1;
        let Standing { reads: read, posted, asked, .. } = self.standing;
        let limits = [0, 1].map(|milestone| {
            let budget = self.workflow.budgets()[milestone];
            budget.filter(|budget| !posted[milestone] && read > budget.reads).map(Budget::blocked_from)
        });
        let blocked_from = limits.into_iter().flatten().min()?;
        // The prompt comes at the end of a turn, so the model has seen it only if an earlier turn asked.
        let is_blocked =
            |milestone: usize| asked[milestone] && limits[milestone].is_some_and(|it| read >= it);
        let severity = if is_blocked(0) || is_blocked(1) {
            Severity::Blocked
        } else if read + 1 >= blocked_from {
            Severity::FinalWarning
        } else {
            Severity::Warning
        };
        Some(Overrun { read, severity, blocked_from, wanted: limits.map(|limit| limit.is_some()) })
    }

    /// Ends a turn. Returns the milestones to ask for now, each once in a run.
    fn ask(&mut self) -> [bool; 2] {
        let Standing { reads, posted, asked, .. } = &mut self.standing;
        [0, 1].map(|milestone| {
            let is_reached = self.workflow.budgets()[milestone].is_some_and(|budget| *reads >= budget.reads);
            is_reached && !posted[milestone] && !std::mem::replace(&mut asked[milestone], true)
        })
    }
}
