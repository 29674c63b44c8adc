use pavo_decimal::{Digits, parse_integer};

#[test]
fn integers_have_one_form() {
    for value in [0, 9, -1, 10, i64::MAX, i64::MIN] {
        assert_eq!(parse_integer(&Digits::new(value)), Some(value));
    }
    for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "9223372036854775808", "-9223372036854775809"] {
        assert_eq!(parse_integer(text.as_bytes()), None, "{text}");
    }
}
