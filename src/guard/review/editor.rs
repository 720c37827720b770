//! Writes the edits for what the guards have decided, and notes those that are new.

use std::fmt::Arguments;

use super::{Deed, FileCut, History, Review, Thinking};
use crate::dialect::conversation::amend::Amender;
use crate::dialect::conversation::turns::Answered;
use crate::dialect::conversation::{Speaker, agents, escaped};
use crate::guard::prune::{Fate, Pruning};
use crate::guard::run::{Findings, Milestone, Severity, Verdict};
use crate::guard::truncate::{self, Cut, Truncation};
use crate::guard::{Action, weigh, wording};

pub struct Editor<'a> {
    pub history: &'a History<'a>,
    pub known_messages: usize,
    pub amender: Amender<'a>,
    pub review: Review,
}

impl Editor<'_> {
    pub fn did(&mut self, message: usize, action: Action, words: Arguments) {
        if message >= self.known_messages {
            self.review.deeds.push(Deed { action, words: words.to_string() });
        }
    }

    pub fn cut_file(&mut self, cut: &FileCut) {
        self.amender.replace_within(cut.middle, cut.marker.clone());
        let words = format_args!("cut an instruction file in the agent's prompt");
        self.did(cut.message.unwrap_or(0), Action::Truncate, words);
    }

    pub fn edit_turn(&mut self, index: usize, fate: Fate) {
        let history = self.history;
        let (turn, findings) = (&history.turns[index], &history.findings[index]);
        let posted = [Action::CheckpointPosted, Action::PlanPosted];
        self.did_for_milestones(turn.messages.start, findings.posted, posted, "saw the");
        if fate == Fate::Dropped {
            return;
        }
        for (answered, verdict) in turn.results.iter().zip(&findings.verdicts) {
            if fate != Fate::Whole && weigh::is_clearable(answered) {
                self.amender.clear_result(answered.result, wording::CLEARED.as_bytes());
            } else {
                self.edit_result(answered, *verdict);
            }
        }
        if fate == Fate::Brief {
            let replies = history.messages[turn.messages.clone()].iter();
            let texts = replies.filter(|it| it.speaker == Speaker::Assistant).flat_map(|reply| reply.texts());
            for (middle, marker) in texts.filter_map(|it| truncate::cut_text(it.escaped(), weigh::BRIEF_TEXT))
            {
                self.amender.replace_within(middle, marker);
            }
        }
        // Every result of the turn is in by its last one, and a system message may have to stay last.
        if let Some(last) = turn.results.last() {
            self.ask(last.message, findings);
        }
    }

    /// Puts the prompt for any milestones that have fallen due after `message`.
    fn ask(&mut self, message: usize, &Findings { asked, standing, .. }: &Findings) {
        let budgets = self.history.settings.workflow.budgets().into_iter().zip(standing.posted);
        let limits =
            budgets.filter_map(|(budget, is_posted)| Some(budget.filter(|_| !is_posted)?.blocked_from()));
        let Some(blocked_from) = limits.min().filter(|_| asked.contains(&true)) else { return };
        let prompt = wording::prompt(standing.reads, blocked_from.saturating_sub(standing.reads + 1), asked);
        self.amender.say_after(&self.history.messages[message], &escaped::encode(&prompt));
        self.did_for_milestones(message, asked, [Action::CheckpointAsked, Action::PlanAsked], "asked for a");
    }

    /// Only a milestone with a budget is worth a line in the log.
    fn did_for_milestones(&mut self, message: usize, which: [bool; 2], actions: [Action; 2], verb: &str) {
        for (index, milestone) in Milestone::ALL.into_iter().enumerate() {
            if which[index] && self.history.settings.workflow.budgets()[index].is_some() {
                self.did(message, actions[index], format_args!("{verb} {}", milestone.name()));
            }
        }
    }

    fn edit_result(&mut self, answered: &Answered, verdict: Verdict) {
        let Answered { message, result, .. } = *answered;
        let mut remarks = Vec::new();
        if let Some(overrun) = verdict.overrun {
            let (words, read) = (wording::overrun(overrun), overrun.read);
            if overrun.severity != Severity::Blocked {
                remarks.push(words);
                self.did(message, Action::ReadWarned, format_args!("warned of the budget at read {read}"));
            } else if !agents::quotes_user(answered) {
                self.amender.fail_result(result, &escaped::encode(&words));
                return self.did(message, Action::ReadBlocked, format_args!("blocked read {read}"));
            }
        }
        if let Some(found) = verdict.circling {
            remarks.push(wording::loop_warning(found));
            self.did(
                message,
                Action::LoopWarned,
                format_args!("warned of a loop of period {}", found.period),
            );
        }
        let remarks = (!remarks.is_empty()).then(|| escaped::encode(&remarks.join("\n")));
        if let Some((cut, characters)) =
            Truncation(&self.history.settings.context).cut(answered, &self.amender)
        {
            let words = format_args!("cut a tool result of {characters} characters in message {message}");
            self.did(message, Action::Truncate, words);
            match cut {
                Cut::Middle(middle, marker) => self.amender.replace_within(middle, marker),
                Cut::Whole(text) => {
                    let texts: Vec<_> = [text].into_iter().chain(remarks).collect();
                    return self.amender.set_result(result, &texts.join(&br"\n\n"[..]));
                }
            }
        } else {
            let (history, notes) = (self.history, result.texts().map(|text| agents::split_notes(text).1));
            notes.flat_map(|it| history.file_cuts_in(Some(message), it)).for_each(|cut| self.cut_file(&cut));
        }
        remarks.into_iter().for_each(|remarks| self.amender.add_to_result(result, &remarks));
    }

    /// Removes the dropped turns and stale thinking, and tells the model of the gap.
    pub fn prune(&mut self, pruning: &Pruning, thinking: Thinking) {
        let History { messages, turns, findings, .. } = self.history;
        let mut is_kept = vec![true; messages.len()];
        let dropped: Vec<_> = (0..turns.len()).filter(|turn| pruning.fates[*turn] == Fate::Dropped).collect();
        for index in dropped.iter().flat_map(|turn| turns[*turn].messages.clone()) {
            is_kept[index] = messages[index].speaker == Speaker::System;
        }
        let stale = match (thinking, pruning.last_step) {
            (Thinking::DropAll, _) => messages.len(),
            (Thinking::DropStale, Some(step)) => turns[step].messages.end,
            _ => 0,
        };
        for index in (0..stale).filter(|index| is_kept[*index]) {
            self.review.has_dropped_thinking |= self.amender.remove_signed_thinking(&messages[index]);
        }
        let Some(step) = pruning.last_step else { return };
        if let Some(&last_dropped) = dropped.last() {
            self.amender.keep_messages(|index| is_kept[index]);
            // A message of our own would break the alternation of roles that some chat templates demand.
            let note = escaped::encode(&wording::note(dropped.len(), findings[step].standing));
            match turns[..last_dropped].iter().rev().find_map(|turn| turn.user) {
                Some(user) => self.amender.add_to_message(&messages[user], &note),
                None => self.amender.say_after(&messages[turns[0].messages.end - 1], &note),
            }
        }
        let (last, all) = (turns[step].messages.end - 1, turns.len() - 1);
        let cleared = pruning.fates.iter().filter(|fate| matches!(fate, Fate::Cleared | Fate::Brief)).count();
        let words =
            format_args!("pruned {} of {all} turns, and the results of {cleared} more", dropped.len());
        self.did(last, Action::Prune, words);
        self.review.pruned_at =
            (last >= self.known_messages).then(|| turns[pruning.first_changed].messages.start);
    }
}
