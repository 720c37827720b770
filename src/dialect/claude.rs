//! What a Claude model's name says about it.

/// The major and minor version in any host's name for a Claude model, such as `claude-3-5-sonnet-20241022`,
/// `anthropic/claude-sonnet-4.6` or `claude-opus-4-6@20260101`.
pub fn version(model: &str) -> Option<(u8, u8)> {
    let model = model.to_ascii_lowercase();
    let parts = model.split_once("claude-")?.1.split(|c: char| !c.is_ascii_alphanumeric());
    // Longer numbers are dates.
    let numbers = parts.map(|part| part.parse::<u8>().ok().filter(|_| part.len() <= 2));
    let mut numbers = numbers.skip_while(Option::is_none);
    Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_found_in_every_hosts_name() {
        for (model, version) in [
            ("claude-3-5-sonnet-20241022", Some((3, 5))),
            ("claude-sonnet-4-20250514", Some((4, 0))),
            ("claude-opus-4-6@20260101", Some((4, 6))),
            ("us.anthropic.claude-opus-4-20250514-v1:1", Some((4, 0))),
            ("anthropic/Claude-Sonnet-4.6", Some((4, 6))),
            ("claude-sonnet-5[1m]", Some((5, 0))),
            ("claude-next", None),
            ("gpt-4", None),
        ] {
            assert_eq!(super::version(model), version, "{model}");
        }
    }
}
