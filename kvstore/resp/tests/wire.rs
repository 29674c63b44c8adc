use pavo_resp::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const LIMITS: Limits = Limits { bulk_max_bytes: 1 << 29, large_bytes: 4096, requests_max: 7, authenticated: true };

type Words = Vec<Vec<u8>>;

struct Capped(AtomicUsize, usize);

impl Allowance for Capped {
    fn take_for(&self, _: Need, bytes: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&used| used <= self.1)).is_ok()
    }

    fn give_back(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

fn feed(requests: &mut Requests, bytes: &[u8]) -> usize {
    let space = requests.space(Need::Request);
    let len = space.len().min(bytes.len());
    space[..len].copy_from_slice(&bytes[..len]);
    requests.filled(len);
    len
}

fn parse_in_steps(mut input: &[u8], step: usize, limits: &Limits) -> (Vec<Words>, Option<ProtocolError>) {
    let mut requests = Requests::new(Arc::new(Unlimited));
    let mut all = Vec::new();
    loop {
        let stop = requests.parse(limits);
        while let Some(request) = requests.front() {
            all.push((0..request.len()).map(|index| request.get(index).unwrap().to_vec()).collect());
            requests.pop_front();
        }
        match stop {
            Stop::Failed(error) => return (all, Some(error)),
            Stop::NeedsBytes if input.is_empty() => return (all, None),
            Stop::NeedsBytes => input = &input[feed(&mut requests, &input[..step.min(input.len())])..],
            _ => requests.keep_body(),
        }
    }
}

fn encode(words: &Words) -> Vec<u8> {
    let mut reply = Reply::new(Arc::new(Unlimited));
    reply.array(words.len());
    words.iter().for_each(|word| reply.bulk(word));
    reply.bytes().to_vec()
}

fn random(state: &mut u64, below: usize) -> usize {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*state >> 33) as usize % below
}

fn random_requests(seed: &mut u64, count: usize, sizes: &[usize]) -> Vec<Words> {
    let word = |seed: &mut u64| {
        let most = sizes[random(seed, sizes.len())];
        (0..random(seed, most)).map(|_| b"a*$\r\n\x001"[random(seed, 7)]).collect()
    };
    let request = |seed: &mut u64| {
        let most = [3, 3, 3, 70][random(seed, 4)];
        (0..=random(seed, most)).map(|_| word(seed)).collect()
    };
    (0..count).map(|_| request(seed)).collect()
}

#[test]
fn requests_survive_any_split() {
    for mut seed in 0..20 {
        let sizes: &[usize] = if seed % 2 == 0 { &[3] } else { &[2, 10, 10, 200, 6000] };
        let sent = random_requests(&mut seed, 50, sizes);
        let bytes: Vec<u8> = sent.iter().flat_map(encode).collect();
        for step in [1, 7, 999, 1 << 20] {
            assert_eq!(parse_in_steps(&bytes, step, &LIMITS), (sent.clone(), None));
        }
    }
}

/// Whole input goes through hiredis, and input that comes a byte at a time mostly goes past it.
#[test]
fn mangled_input_is_judged_alike_however_it_is_split() {
    for mut seed in 0..20_000 {
        let mut bytes: Vec<u8> = random_requests(&mut seed, 3, &[4]).iter().flat_map(encode).collect();
        for _ in 0..=random(&mut seed, 3) {
            let at = random(&mut seed, bytes.len());
            bytes[at] = b"*$+-:\r\n019\" \0"[random(&mut seed, 13)];
        }
        assert_eq!(parse_in_steps(&bytes, 1 << 20, &LIMITS), parse_in_steps(&bytes, 1, &LIMITS), "{bytes:?}");
    }
}

#[test]
fn forms_that_only_a_reply_may_have_are_refused() {
    use ProtocolError::*;
    let long = |start: &str| format!("{start}{}", "1".repeat(70_000));
    for (input, error) in [
        ("*2\r\n$1\r\na\r\n:1\r\n", NotBulk(b':')),
        ("*2\r\n+a\r\n$1\r\na\r\n", NotBulk(b'+')),
        ("*1\r\n*1\r\n$1\r\na\r\n", NotBulk(b'*')),
        ("*1\r\n$-1\r\n", Length),
        ("*1\r\n$01\r\na\r\n", Length),
        ("*1\r\n$536870913\r\n", Length),
        ("*x\r\n", Count),
        ("*2147483648\r\n$1\r\na\r\n", Count),
        ("get \"a\r\n", UnbalancedQuotes),
        ("get 'a'b\r\n", UnbalancedQuotes),
        (&long("*"), CountLine),
        (&long("*1\r\n$"), LengthLine),
        (&long(""), InlineLine),
    ] {
        let input = format!("*1\r\n$4\r\nPING\r\n{input}");
        assert_eq!(parse_in_steps(input.as_bytes(), 1 << 20, &LIMITS), (vec![vec![b"PING".to_vec()]], Some(error)));
    }
    let stranger = Limits { authenticated: false, ..LIMITS };
    assert_eq!(parse_in_steps(b"*11\r\n$1\r\na\r\n", 99, &stranger).1, Some(StrangerCount));
    assert_eq!(parse_in_steps(b"*1\r\n$16385\r\n", 99, &stranger).1, Some(StrangerLength));
}

#[test]
fn inline_commands_are_unquoted_and_empty_requests_skipped() {
    let (parsed, error) =
        parse_in_steps(b"\r\n*0\r\n*-1\r\n set a\"b \\x41\\n\\xz\" 'it\\'s' \"\"\r\nping\n", 99, &LIMITS);
    let first: Words = ["set", "ab A\nxz", "it's", ""].map(Vec::from).into();
    assert_eq!((parsed, error), (vec![first, vec![b"ping".to_vec()]], None));
}

#[test]
fn a_diverted_body_passes_through_a_small_buffer() {
    let value: Vec<u8> = (0..1_000_000).map(|index| (index % 251) as u8).collect();
    let bytes = encode(&vec![b"set".to_vec(), value.clone(), b"nx".to_vec()]);
    let mut requests = Requests::new(Arc::new(Capped(AtomicUsize::new(0), 20_000)));
    let (mut rest, mut diverted) = (&bytes[..], Vec::new());
    while requests.front().is_none() {
        rest = &rest[feed(&mut requests, rest)..];
        requests.parse(&LIMITS);
        requests.divert_body();
        diverted.extend_from_slice(requests.body().0);
        requests.consume_body(requests.body().0.len());
    }
    let request = requests.front().unwrap();
    assert_eq!([0, 1, 2].map(|index| request.get(index).unwrap()), [&b"set"[..], b"", b"nx"]);
    assert!(diverted == value);
}

#[test]
fn a_half_sent_request_holds_only_what_came() {
    let allowance = Arc::new(Capped(AtomicUsize::new(0), 1 << 20));
    let mut requests = Requests::new(allowance.clone());
    feed(&mut requests, b"*2000000000\r\n$500000000\r\nabc");
    assert_eq!(requests.parse(&LIMITS), Stop::LargeBody(500_000_000));
    requests.keep_body();
    requests.shrink_to_fit();
    assert_eq!(allowance.0.load(Relaxed), 28);
    while feed(&mut requests, &[0; 4096]) > 0 {}
    assert!((800_000..=1 << 20).contains(&requests.buffered_bytes()));
}

#[test]
fn replies_take_each_protocols_form() {
    let written = |protocol| {
        let mut reply = Reply::new(Arc::new(Unlimited));
        reply.protocol = protocol;
        reply.null();
        reply.boolean(true);
        reply.double("1.5");
        reply.verbatim("hi");
        reply.insert(0, |reply| reply.map(2));
        reply.error("ERR a\r\nb");
        reply.integer(i64::MIN);
        String::from_utf8(reply.bytes().to_vec()).unwrap()
    };
    let tail = "-ERR a  b\r\n:-9223372036854775808\r\n";
    assert_eq!(written(Protocol::Resp2), format!("*4\r\n$-1\r\n:1\r\n$3\r\n1.5\r\n$2\r\nhi\r\n{tail}"));
    assert_eq!(written(Protocol::Resp3), format!("%2\r\n_\r\n#t\r\n,1.5\r\n=6\r\ntxt:hi\r\n{tail}"));
}

#[test]
fn a_reply_past_its_allowance_is_marked() {
    let mut reply = Reply::new(Arc::new(Capped(AtomicUsize::new(0), 1000)));
    reply.bulk([0; 2000]);
    assert!(reply.overflowed());
    reply.truncate(0);
    reply.ok();
    assert_eq!((reply.bytes(), reply.overflowed()), (&b"+OK\r\n"[..], false));
}
