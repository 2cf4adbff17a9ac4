//! Interleaved rounds, and their ratios.

use std::time::Instant;

pub type Contender<'a, T = f64> = &'a mut dyn FnMut() -> anyhow::Result<T>;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

pub fn say(line: &str) {
    let _ = jitstatd::cli::print(&format!("{line}\n"));
}

/// One warm-up, then each contender once a round, starting with another each time.
pub fn interleave<T, const N: usize>(
    rounds: usize,
    contenders: [Contender<'_, T>; N],
) -> anyhow::Result<[Vec<T>; N]> {
    let mut results = [(); N].map(|()| Vec::new());
    for round in 0..=rounds {
        for index in (0..N).map(|step| (round + step) % N) {
            let result = contenders[index]()?;
            results[index].extend((round > 0).then_some(result));
        }
    }
    Ok(results)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Prints `ours / theirs`, round by round.
pub fn ratio(what: &str, ours: &[f64], theirs: &[f64], unit: &str, target: Target) {
    let ratios: Vec<f64> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let [low, middle, high] = spread(&ratios);
    let medians = format!("{:.1} / {:.1} {unit}", spread(ours)[1], spread(theirs)[1]);
    say(format!(
        "  {what:<58} {middle:5.2}× ({low:.2}–{high:.2})  {medians:<26} {}",
        verdict(middle, target)
    )
    .trim_end());
}

pub fn figure(what: &str, value: f64, unit: &str, target: Target) {
    say(format!("  {what:<58} {:<47} {}", format!("{value:5.1} {unit}"), verdict(value, target))
        .trim_end());
}

fn verdict(value: f64, target: Target) -> String {
    let (met, bound) = match target {
        Target::AtMost(bound) => (value <= bound, format!("≤ {bound}")),
        Target::AtLeast(bound) => (value >= bound, format!("≥ {bound}")),
        Target::None => return String::new(),
    };
    format!("{bound}: {}", if met { "met" } else { "MISSED" })
}

fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    [0, sorted.len() / 2, sorted.len() - 1].map(|index| sorted[index])
}
