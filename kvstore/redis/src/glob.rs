//! Redis's patterns: `*`, `?`, `[a-z]`, `[^a]` and `\`.

use alloc::vec::Vec;

pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // Redis's matcher takes the empty text only for the empty pattern, and its callers treat `*` apart.
    if text.is_empty() {
        return matches!(pattern, [] | [b'*']);
    }
    let (mut at, mut seen) = (0, 0);
    // Only the last star is ever retried, so no pattern takes exponential time.
    let mut retry = None;
    while seen < text.len() {
        if pattern.get(at) == Some(&b'*') {
            at += 1;
            if at == pattern.len() {
                return true;
            }
            retry = Some((at, seen));
        } else if let Some(used) = match_one(&pattern[at..], text[seen]) {
            at += used;
            seen += 1;
        } else if let Some((after_star, tried)) = retry {
            (at, seen) = (after_star, tried + 1);
            retry = Some((at, seen));
        } else {
            return false;
        }
    }
    pattern[at..].iter().all(|&byte| byte == b'*')
}

/// The length of the pattern's first item, if it accepts `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<usize> {
    match *pattern {
        [] => None,
        [b'?', ..] => Some(1),
        [b'\\', literal, ..] => (literal == byte).then_some(2),
        [b'[', ..] => {
            let negated = pattern.get(1) == Some(&b'^');
            let (mut at, mut found) = (1 + usize::from(negated), false);
            loop {
                let (accepts, used) = match pattern[at..] {
                    [] => break,
                    [b'\\', literal, ..] => (literal == byte, 2),
                    [b']', ..] => {
                        at += 1;
                        break;
                    }
                    [from, b'-', to, ..] => ((from.min(to)..=from.max(to)).contains(&byte), 3),
                    [literal, ..] => (literal == byte, 1),
                };
                found |= accepts;
                at += used;
            }
            (found != negated).then_some(at)
        }
        [literal, ..] => (literal == byte).then_some(1),
    }
}

/// The bytes with which every match starts.
pub fn prefix(mut pattern: &[u8]) -> Vec<u8> {
    let mut prefix = Vec::new();
    loop {
        match pattern {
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
    fn a_prefix_ends_at_the_first_wildcard() {
        assert_eq!(prefix(b"a\\*b[c]d"), b"a*b");
        assert_eq!(prefix(b"a\\"), b"a\\");
    }
}
