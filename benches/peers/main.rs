//! jitstat beside its peers, interleaved in one run. `benches/run` builds what this needs.

mod busy;
mod capture;
mod diff;
mod extremes;
mod grpc;
mod inspect;
mod interface;
mod load;
mod programs;
mod ratios;
mod record;
mod relay;
mod soak;
mod tls;
mod traffic;
mod watcher;

use traffic::Traffic;

type Section = fn(&Traffic) -> anyhow::Result<()>;

fn main() -> anyhow::Result<()> {
    let sections: [(&str, Section); 14] = [
        ("record", record::run),
        ("grpc", grpc::run),
        ("load", load::run),
        ("relay", relay::run),
        ("capture", capture::run),
        ("tls", tls::run),
        ("interface", interface::run),
        ("busy", busy::run),
        ("diff", diff::run),
        ("inspect", inspect::run),
        ("watcher", watcher::run),
        ("fleet", extremes::fleet),
        ("extremes", extremes::run),
        ("soak", soak::run),
    ];
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let Some(unknown) =
        wanted.iter().find(|wanted| sections.iter().all(|(name, _)| name != wanted))
    {
        anyhow::bail!(
            "there is no section {unknown}; choose from {:?}",
            sections.map(|(name, _)| name)
        );
    }
    let traffic = Traffic::load()?;
    ratios::say("Each ratio is the median of interleaved rounds, with its lowest and highest.");
    for (name, run) in sections {
        if (wanted.is_empty() && name != "soak") || wanted.iter().any(|wanted| wanted == name) {
            ratios::say(&format!("\n{name}"));
            run(&traffic)?;
        }
    }
    Ok(())
}
