//! From a failure to the step at fault, and what to do about it.

use std::time::Instant;

use super::FoundKey;
use super::report::{Problem, Step};
use crate::core::{Cause, Failure};
use crate::dialect::Complaint;
use crate::route::Route;
use crate::send::advice;
use crate::upstream::Link;

const OFFLINE: &str =
    "this machine seems to have no network or no resolver; check its Wi-Fi or cable, and any VPN";
const FAR_END: &str = "check that `steadfast remote` is running, that the host and port in `via` lead to it, \
    and that the server's firewall lets that port in";
const MISMATCH: &str =
    "run the same release at both ends, and copy the address that the far end prints into `via`";

pub struct Situation<'a> {
    pub route: &'a Route,
    /// To the provider, or to the route's far end.
    pub link: &'a Link,
    pub key: Option<&'a FoundKey>,
    pub is_tunnelled: bool,
}

impl Situation<'_> {
    /// `during` takes the blame when the failure points at no other step.
    pub fn explain(&self, failure: &Failure, during: Step, started: Instant) -> Problem {
        let (complaint, link) = (Complaint::of(failure), self.link);
        let finding = match complaint.message.starts_with("steadfast: ") {
            true => failure.message.clone(),
            false => format!("{}: {}", failure.message, complaint.message),
        };
        let below = |step| (step, advice::for_link(failure.cause, link).unwrap_or_default());
        let key_fix = self.key_fix();
        // The list of models can fail for reasons that say nothing of the key.
        let other = if during == Step::Key { Step::FirstToken } else { during };
        let (step, fix) = match (failure.cause, complaint.status.as_u16()) {
            (Cause::Refused, _) if during == Step::FarEnd => (during, MISMATCH),
            (Cause::Connect | Cause::Tls | Cause::Timeout, _)
                if during == Step::FarEnd && !failure.is_offline && !self.is_tunnelled =>
            {
                (during, FAR_END)
            }
            (Cause::Certificate, _) => below(Step::Tls),
            (Cause::Dns, _) if failure.is_offline => (Step::Dns, OFFLINE),
            (Cause::Connect | Cause::Tls, _) if failure.is_offline && !self.is_tunnelled => {
                (Step::Connect, OFFLINE)
            }
            (Cause::Dns | Cause::Connect, _) | (_, 407) if self.is_tunnelled => {
                (Step::Proxy, advice::FOR_PROXY_SERVER)
            }
            (Cause::Dns, _) => below(Step::Dns),
            (Cause::Connect, _) => below(Step::Connect),
            (Cause::Tls, _) => below(Step::Tls),
            (Cause::Quota, _) => (
                Step::Quota,
                "top up the account or wait for its limit to reset; a retry cannot help, but a `fallback` route can",
            ),
            (Cause::RateLimit, _) => (
                Step::Quota,
                "this is a rate limit or an overload, which the proxy waits out; if it lasts, run fewer agents or raise the account's tier",
            ),
            _ if advice::refuses_key(failure) => (Step::Key, &*key_fix),
            (Cause::Rejected, 403) if self.key.is_none() => (Step::Key, &*key_fix),
            (Cause::Rejected, 403) if self.route.config.provider.facts().refuses_unknown_clients => (
                Step::Key,
                "this provider admits only the agents that it knows, and the doctor does not pose as one; try the key in your agent",
            ),
            (Cause::Rejected, 403) => (
                Step::Key,
                "check that the key may use this model, from this address and region; name another with --model",
            ),
            (Cause::Rejected | Cause::Refused, _) => {
                (other, "check the base URL, or name another model with --model")
            }
            (Cause::Garbage, _) => (
                other,
                "check the base URL, and that no login page or gateway answers in the provider's place",
            ),
            (Cause::Timeout, _) => (
                other,
                "the provider is slow or the link drops data in silence; try a smaller model with --model, or another network",
            ),
            (Cause::Reset | Cause::Cut, _) => (
                other,
                "the link drops connections, which the proxy retries; if it does so each time, check the URL's scheme, the VPN and any firewall",
            ),
            _ => (
                other,
                "the provider is failing, which the proxy retries; see its status page, and give the route a `fallback`",
            ),
        };
        Problem::new(step, finding, fix).since(started)
    }

    fn key_fix(&self) -> String {
        let provider = self.route.config.provider;
        let Some(FoundKey { variable, value }) = self.key else {
            let usual = provider.key_variable().map(|name| format!("export {name}, or ")).unwrap_or_default();
            return format!(
                "no key was sent; {usual}name the key's variable with --key-env or the route's `api_key_env`"
            );
        };
        advice::for_key(provider, &format!("the key in {variable}"), value)
    }
}
