//! Redis's patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.
//!
//! The stretches between stars are placed one after another, each as early as it fits, and the last at the end. That
//! is linear unless a stretch between two stars has wildcards or escapes of its own. It yields, so hold no spin lock.

use alloc::vec::Vec;
use pavo_api::turn;

const ITEM_WORK: usize = 8;
const PREFIX_MAX_BYTES: usize = 16 << 10;

pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Redis's matcher takes the empty text only for the empty pattern, and its callers treat `*` apart.
    if text.is_empty() {
        return matches!(pattern, [] | [b'*']);
    }
    let mut follows_star = false;
    loop {
        let Some(stretch) = Stretch::first_of(pattern, text.len()) else { return false };
        let last_start = text.len() - stretch.items;
        let Some(rest) = pattern.get(stretch.pattern.len() + 1..) else {
            return (follows_star || last_start == 0) && stretch.starts(&text[last_start..]);
        };
        let start = match follows_star {
            false => stretch.starts(text).then_some(0),
            true if stretch.is_literal => {
                let start = memchr::memmem::find(text, stretch.pattern);
                turn::spend(start.unwrap_or(text.len()) + ITEM_WORK);
                start
            }
            true => (0..=last_start).find(|&start| stretch.starts(&text[start..])),
        };
        let Some(start) = start else { return false };
        (pattern, text, follows_star) = (rest, &text[start + stretch.items..], true);
    }
}

/// A part of a pattern with no star, each of whose items takes one byte.
struct Stretch<'a> {
    pattern: &'a [u8],
    items: usize,
    is_literal: bool,
}

impl<'a> Stretch<'a> {
    /// Up to the first star, unless that has more than `most` items.
    fn first_of(pattern: &'a [u8], most: usize) -> Option<Self> {
        let (mut len, mut items, mut is_literal) = (0, 0, true);
        while let Some(&first) = pattern.get(len).filter(|&&first| first != b'*') {
            is_literal &= !matches!(first, b'?' | b'[' | b'\\');
            len += first_item(&pattern[len..], 0).1;
            items = Some(items + 1).filter(|&items| items <= most)?;
        }
        Some(Self { pattern: &pattern[..len], items, is_literal })
    }

    /// `text` has a byte for each item.
    fn starts(&self, text: &[u8]) -> bool {
        let mut at = 0;
        text[..self.items].iter().all(|&byte| {
            let (accepts, len) = first_item(&self.pattern[at..], byte);
            at += len;
            accepts
        })
    }
}

/// Whether the pattern's first item accepts `byte`, and that item's length.
fn first_item(pattern: &[u8], byte: u8) -> (bool, usize) {
    turn::spend(ITEM_WORK);
    match *pattern {
        [] => (false, 0),
        [b'?', ..] => (true, 1),
        [b'\\', literal, ..] => (literal == byte, 2),
        [b'[', ..] => {
            let negated = pattern.get(1) == Some(&b'^');
            let (mut at, mut found) = (1 + usize::from(negated), false);
            loop {
                let (accepts, used) = match pattern[at..] {
                    [] => return (found != negated, at),
                    [b'\\', literal, ..] => (literal == byte, 2),
                    [b']', ..] => return (found != negated, at + 1),
                    [from, b'-', to, ..] => ((from.min(to)..=from.max(to)).contains(&byte), 3),
                    [literal, ..] => (literal == byte, 1),
                };
                turn::spend(ITEM_WORK);
                found |= accepts;
                at += used;
            }
        }
        [literal, ..] => (literal == byte, 1),
    }
}

/// Bytes with which every match starts.
pub fn prefix(mut pattern: &[u8]) -> Vec<u8> {
    let mut prefix = Vec::new();
    loop {
        match pattern {
            _ if prefix.len() > PREFIX_MAX_BYTES => return prefix,
            [] | [b'*' | b'?' | b'[', ..] => return prefix,
            [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
                prefix.push(*literal);
                pattern = rest;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_item_matches() {
        let yes =
            [("*", ""), ("a*c", "abbc"), ("?b", "ab"), ("[c-a]x", "bx"), ("[^a]", "b"), ("\\*", "*"), ("a**", "a")];
        let no = [("a*c", "abcd"), ("?", ""), ("[^a]", "a"), ("\\*", "a"), ("[]", "a"), ("ab", "a")];
        assert!(yes.iter().all(|(pattern, text)| matches(pattern.as_bytes(), text.as_bytes())));
        assert!(!no.iter().any(|(pattern, text)| matches(pattern.as_bytes(), text.as_bytes())));
        assert!(!matches(&[&b"a*".repeat(60)[..], b"b"].concat(), &[b'a'; 200]));
    }

    #[test]
    fn it_agrees_with_trying_every_length_for_every_star() {
        fn slowly(pattern: &[u8], text: &[u8]) -> bool {
            match (pattern, text) {
                ([b'*', rest @ ..], _) => (0..=text.len()).any(|skipped| slowly(rest, &text[skipped..])),
                ([], _) | (_, []) => pattern.is_empty() && text.is_empty(),
                (_, [byte, rest @ ..]) => {
                    let (accepts, len) = first_item(pattern, *byte);
                    accepts && slowly(&pattern[len..], rest)
                }
            }
        }
        let mut rng = pavo_sim::Rng::with_seed(1);
        let mut word = |letters: &[u8], least| -> Vec<u8> {
            (0..rng.usize(least..8)).map(|_| letters[rng.usize(..letters.len())]).collect()
        };
        let mut matched = 0;
        for _ in 0..200_000 {
            let (pattern, text) = (word(b"aaabb***?[]^-\\", 0), word(b"aaaabb*\\]", 1));
            assert_eq!(matches(&pattern, &text), slowly(&pattern, &text), "{pattern:?} against {text:?}");
            matched += usize::from(slowly(&pattern, &text));
        }
        assert!(matched > 10_000);
    }

    #[test]
    fn a_prefix_ends_at_the_first_wildcard() {
        assert_eq!(prefix(b"a\\*b[c]d"), b"a*b");
        assert_eq!(prefix(b"a\\"), b"a\\");
    }
}
