//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// Makes a property test try the same cases on every run.
pub fn seeded() -> Config {
    Config {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Gives `check` each of the examples, and the same few hundred mutations of them on every run. Under
/// `scripts/test-long parsers` it goes on with what libFuzzer breeds from them.
pub fn fuzz(examples: &[&[u8]], check: fn(&[u8])) {
    examples.iter().for_each(|example| check(example));
    let mut random = StdRng::seed_from_u64(1);
    for example in examples.iter().cycle().take(500) {
        let input = mutated(example, &mut random);
        if let Err(panic) = std::panic::catch_unwind(|| check(&input)) {
            eprintln!("the input was \"{}\"", input.escape_ascii());
            std::panic::resume_unwind(panic);
        }
    }
    #[cfg(fuzzing)]
    breed(examples, check);
}

/// Replaces a few short pieces of `example`, each with another piece of it or with a random byte.
fn mutated(example: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut input = example.to_vec();
    for _ in 0..random.random_range(1..4) {
        let [from, to] = [example.len(), input.len()].map(|length| {
            let start = random.random_range(0..=length);
            start..length.min(start + random.random_range(0..4))
        });
        let piece = if random.random() { example[from].to_vec() } else { vec![random.random()] };
        input.splice(to, piece);
    }
    input
}

/// As [`fuzz`], for a parser of text.
macro_rules! fuzz_text {
    ($examples:expr, $check:expr) => {
        crate::testing::fuzz(&$examples.map(str::as_bytes), |bytes| {
            let check: fn(&str) = $check;
            check(&String::from_utf8_lossy(bytes))
        })
    };
}
pub(crate) use fuzz_text;

/// Hands the process to libFuzzer, which ends it after `FUZZ_SECONDS` or at the first panic.
#[cfg(fuzzing)]
fn breed(examples: &[&[u8]], check: fn(&[u8])) {
    use std::{
        ffi::{CString, c_char, c_int},
        sync::OnceLock,
    };

    type Callback = extern "C" fn(*const u8, usize) -> c_int;
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            count: *mut c_int,
            words: *mut *const *const c_char,
            run: Callback,
        ) -> c_int;
    }
    static CHECK: OnceLock<fn(&[u8])> = OnceLock::new();
    extern "C" fn run(data: *const u8, size: usize) -> c_int {
        // SAFETY: libFuzzer passes a live buffer of this size, even when that is zero.
        CHECK.wait()(unsafe { std::slice::from_raw_parts(data, size) });
        0
    }

    CHECK.get_or_init(|| check);
    let corpus = std::env::var("FUZZ_CORPUS").unwrap();
    for (number, example) in examples.iter().enumerate() {
        std::fs::write(format!("{corpus}/example-{number}"), example).unwrap();
    }
    let time = format!("-max_total_time={}", std::env::var("FUZZ_SECONDS").unwrap());
    let words = ["fuzz", &time, "-timeout=10", &format!("-artifact_prefix={corpus}-"), &corpus];
    let words = words.map(|word| CString::new(word).unwrap());
    let pointers = words.each_ref().map(|word| word.as_ptr());
    // SAFETY: the words outlive the call, and their number is right.
    unsafe { LLVMFuzzerRunDriver(&mut (pointers.len() as c_int), &mut pointers.as_ptr(), run) };
}
