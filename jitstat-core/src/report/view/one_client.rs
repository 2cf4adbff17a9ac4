//! Narrows a snapshot to the client that `--client` names.

use std::borrow::Cow;

use anyhow::bail;

use crate::fmt::{counted, quoted};
use crate::snapshot::{Client, Snapshot};

/// Without `who`, the snapshot as it is.
pub fn narrow<'a>(snapshot: &'a Snapshot, who: Option<&str>) -> anyhow::Result<Cow<'a, Snapshot>> {
    let Some(who) = who else { return Ok(Cow::Borrowed(snapshot)) };
    let client = find(snapshot, who)?;
    let mut narrowed = Snapshot {
        span: client.seen,
        runs: snapshot.runs.clone(),
        stretches: snapshot.stretches.clone(),
        unobserved: snapshot.unobserved.clone(),
        missing: snapshot.missing.clone(),
        observed_by: snapshot.observed_by.clone(),
        numberings: snapshot.numberings.clone(),
        notes: snapshot.notes.clone(),
        losses: snapshot.losses.clone(),
        total: client.tally.clone(),
        clients: vec![client.clone()],
        ..Snapshot::default()
    };
    if narrowed.numberings.contains_key(&client.edition) {
        narrowed.numberings.retain(|edition, _| *edition == client.edition);
    }
    narrowed.notes.insert(format!("this is client {} alone", client.number));
    Ok(Cow::Owned(narrowed))
}

/// A decimal is a UID if a client has it, else a number. `0x1f` is always a UID, `#2` a number.
fn find<'a>(snapshot: &'a Snapshot, who: &str) -> anyhow::Result<&'a Client> {
    let uid =
        who.strip_prefix("0x").map_or(who.parse(), |digits| u64::from_str_radix(digits, 16)).ok();
    let number = who.strip_prefix('#').unwrap_or(who).parse().ok();
    let address = who.trim_matches(['[', ']']);
    let tests: [&dyn Fn(&Client) -> bool; 3] = [
        &|client| uid.is_some() && client.uid == uid,
        &|client| Some(client.number) == number,
        &|client| client.address.as_deref() == Some(address),
    ];
    for test in tests {
        match snapshot.clients.iter().filter(|client| test(client)).collect::<Vec<_>>()[..] {
            [] => {}
            [client] => return Ok(client),
            ref several => {
                let numbers: Vec<_> =
                    several.iter().map(|client| client.number.to_string()).collect();
                bail!(
                    "clients {} all have the address {who}; give --client a number or a UID",
                    numbers.join(", ")
                );
            }
        }
    }
    match snapshot.clients.len() {
        0 => bail!("--client {} matches nothing: no clients are known", quoted(who)),
        known => bail!(
            "--client {} matches no UID, number or address of the {}; `--format summary --top 0` lists them",
            quoted(who),
            counted(known as u64, "client")
        ),
    }
}
