use super::{messages, numbering, of_run, open_feed, recorded};
use crate::catalog::Naming;
use crate::observation::{Observation, Sender};
use crate::recorder::{Limits, Recorder};
use crate::snapshot::subtract::SinceError;
use crate::snapshot::{Snapshot, Tally};

/// Snapshots of one recorder, after the first `cut` messages and after all.
fn readings(all: &[Observation], cut: usize, clients: usize) -> (Snapshot, Snapshot) {
    let recorder = Recorder::new(Limits { clients, ..Limits::default() });
    let mut feed = open_feed(&recorder, numbering());
    feed.record(&all[..cut]);
    let earlier = recorder.snapshot();
    feed.record(&all[cut..]);
    (earlier, recorder.snapshot())
}

/// The tables without what cannot be subtracted.
fn tables(tally: &Tally) -> Tally {
    let mut tables = Tally { compilations: None, timing: None, ..tally.clone() };
    for table in [&mut tables.from_client, &mut tables.from_server].into_iter().flatten() {
        for sizes in table.types.values_mut().filter_map(|row| row.sizes.as_mut()) {
            (sizes.min, sizes.max) = (None, None);
        }
    }
    tables
}

#[test]
fn an_interval_has_the_figures_of_its_messages_alone() {
    for seed in 0..20 {
        let all = messages(seed);
        let starts: Vec<_> = (0..all.len()).filter(|&index| all[index].level.is_some()).collect();
        let cut = starts[1 + seed as usize * 3];
        let (earlier, later) = readings(&all, cut, 256);
        let (interval, alone) = (later.since(&earlier).unwrap(), recorded(&all[cut..]));

        assert_eq!(tables(&interval.total), tables(&alone.total), "seed {seed}");
        assert_eq!(interval.clients.len(), alone.clients.len());
        for client in &alone.clients {
            let same = interval.clients.iter().find(|same| same.uid == client.uid).unwrap();
            assert_eq!(tables(&same.tally), tables(&client.tally));
        }
        let times = |snapshot: &Snapshot| {
            let Tally { compilations: Some(all), timing: Some(timing), .. } = &snapshot.total
            else {
                panic!("no times");
            };
            let (ended, waits) =
                (all.ended_where(|_, _| true).duration_us, timing.round_trips_us());
            let measures = [ended, waits].map(|m| (m.count, m.sum, m.squares, m.histogram));
            (all.requested.clone(), measures, timing.phases.server_us.unwrap().sum)
        };
        assert_eq!(times(&interval), times(&alone));
        assert_eq!(interval.span.unwrap().start, all[cut - 1].time.unwrap());
    }
}

#[test]
#[cfg(feature = "message-size-stats")]
fn extremes_are_unknown_but_percentiles_are_not() {
    let sized = |bytes| Observation::new(Sender::Client, 8, bytes);
    let (earlier, later) = readings(&[4, 9000, 100, 104, 108].map(sized), 2, 256);
    let table = later.since(&earlier).unwrap().total.from_client.unwrap();
    let sizes = table.types["compilationRequest"].sizes().unwrap();
    assert_eq!((sizes.min, sizes.max), (None, None));
    assert_eq!((sizes.percentile(50), sizes.deviation()), (Some(104), Some(4.0)));
}

#[test]
fn fallen_counters_and_other_runs_are_refused() {
    let (earlier, later) = readings(&messages(1), 100, 256);
    assert!(matches!(earlier.since(&later), Err(SinceError::Fell { .. })));
    assert_eq!(later.since(&later).unwrap().total.messages(), 0);

    let later = of_run("b", later);
    assert_eq!(later.since(&earlier), Err(SinceError::OtherRun));
    assert_eq!(later.since(&of_run("a", earlier.clone())), Err(SinceError::OtherRun));
    assert!(later.since(&of_run("b", earlier)).is_ok());
}

#[test]
fn clients_that_fold_and_come_back_are_counted_once() {
    for (seed, cut) in (0..20).zip((10..).step_by(13)) {
        let all = messages(seed);
        let (earlier, later) = readings(&all, cut, 3);
        let interval = later.since(&earlier).unwrap();
        let apart: u64 = interval.clients.iter().map(|client| client.tally.messages()).sum();
        let folded = interval.folded.unwrap().tally.messages();
        assert_eq!(apart + folded, (all.len() - cut) as u64, "seed {seed}");
    }
}

#[test]
fn clients_are_unknown_if_the_earlier_input_has_none() {
    let (earlier, later) = readings(&messages(1), 100, 256);
    let interval = later.since(&Snapshot { clients: Vec::new(), ..earlier }).unwrap();
    assert_eq!(interval.total.messages(), later.total.messages() - 100);
    assert!(interval.clients.is_empty());
}

#[test]
fn a_row_that_learnt_its_name_has_not_fallen() {
    let goodbye = [Observation::new(Sender::Client, 10, 32)];
    let recorder = Recorder::new(Limits::default());
    let [first, second] = [(); 2].map(|()| Naming::default().unstated(None).pending());
    open_feed(&recorder, first.clone()).record(&goodbye);
    let one_unnamed = recorder.snapshot();
    first.settle(&numbering());
    open_feed(&recorder, numbering()).record(&goodbye);
    let interval = recorder.snapshot().since(&one_unnamed).unwrap().total;
    assert_eq!(one_unnamed.total.from_client.unwrap().count_of("#0010"), 1);
    assert_eq!(interval.messages(), 1);
    assert_eq!(interval.from_client.unwrap().count_of("clientSessionTerminate"), 1);

    // Only one of two rows with the same id learns its name.
    let third = Naming::default().unstated(None).pending();
    for pending in [second.clone(), third] {
        open_feed(&recorder, pending).record(&goodbye);
    }
    let two_unnamed = recorder.snapshot();
    second.settle(&numbering());
    assert_eq!(recorder.snapshot().since(&two_unnamed).unwrap().total.messages(), 0);
}
