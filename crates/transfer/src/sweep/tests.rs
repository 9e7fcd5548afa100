//! The rows of a sweep, with samples that are made up.

use super::*;

fn combinations(memory_types: &[MemoryType], directions: &[Direction]) -> Combinations {
    Combinations {
        memory_types: memory_types.into(),
        directions: directions.into(),
        sizes: vec![6000],
        repeat: 3,
        ..Combinations::default()
    }
}

/// Sample `n` of the run takes `n` µs, except that the first takes a second. Node 7 is missing.
fn run(combinations: &Combinations, most: usize) -> Vec<Progress> {
    let (mut seen, mut count) = (Vec::new(), 0.0);
    let sample = |case: Case| {
        if case
            .memory
            .placement
            .is_some_and(|placement| placement.node == 7)
        {
            let allowed = vec![1];
            return Err(Error::NoSuchNode { node: 7, allowed });
        }
        let costs = Costs {
            allocate: Duration::from_nanos(50),
            pin: (case.memory.kind == MemoryType::NumaPinned).then_some(Duration::from_nanos(70)),
            warnings: Vec::from_iter(case.memory.placement.map(|_| Warning::Unchecked("it"))),
            ..Costs::default()
        };
        let timing = Timing {
            time: Seconds(if count == 0.0 { 1.0 } else { 1e-6 * count }),
            overlap: (case.direction == Direction::Bidirectional).then_some(count > 2.0),
        };
        count += 1.0;
        Ok((costs, timing))
    };
    let report = |progress| {
        seen.push(progress);
        if seen.len() < most {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    let mut sampler = Sampler {
        combinations,
        hostname: "host".into(),
        gpu_name: "card".into(),
        sample,
        report,
    };
    _ = combinations.cases(1).try_for_each(|case| sampler.run(case));
    seen
}

fn rows(seen: &[Progress]) -> Vec<&Row> {
    Vec::from_iter(seen.iter().filter_map(|progress| match progress {
        Progress::Row(row) => Some(row),
        _ => None,
    }))
}

fn remarks(seen: &[Progress]) -> Vec<String> {
    Vec::from_iter(seen.iter().filter_map(|progress| match progress {
        Progress::Row(_) => None,
        Progress::Finished(medians) => Some(medians.to_string()),
        Progress::Warning(_, warning) => Some(warning.to_string()),
        Progress::Failed(case, error) => Some(format!("{case}: {error}")),
    }))
}

#[test]
fn every_combination_has_one_warm_up_and_then_its_repeats() {
    let mut combinations = combinations(&[MemoryType::Pinned, MemoryType::Numa], &Direction::ALL);
    combinations.page_types = vec![PageType::Small, PageType::Huge2MB];
    combinations.sizes = vec![10, 20];
    let seen = run(&combinations, usize::MAX);
    let flags = Vec::from_iter(rows(&seen).iter().map(|row| row.warm_up));
    assert_eq!(flags, [true, false, false, false].repeat((1 + 2) * 3 * 2));
    for row in rows(&seen) {
        let is_numa = row.mem_type == MemoryType::Numa;
        assert_eq!(row.page_type.is_some(), is_numa);
        assert_eq!(row.memory_node, is_numa.then_some(1));
    }
}

#[test]
fn medians_and_the_overlap_warning_leave_out_the_warm_up() {
    let combinations = combinations(&[MemoryType::Pinned], &[Direction::Bidirectional]);
    let remarks = remarks(&run(&combinations, usize::MAX));
    assert_eq!(
        remarks[0],
        " 3.00 GB/s   2.00 µs   50.0 ns         -         -  Pinned Bidirectional 5.86 KiB"
    );
    assert!(remarks[1].contains("did not overlap in 2 of 3 samples"));
}

#[test]
fn a_failed_case_is_named_and_the_next_runs_with_one_warning() {
    let mut combinations = combinations(&[MemoryType::NumaPinned], &[Direction::HostToDevice]);
    combinations.nodes = vec![7, 1];
    let seen = run(&combinations, usize::MAX);
    let remarks = remarks(&seen);
    assert!(remarks[0].starts_with("NumaPinned (Default pages, node 7) HostToDevice 5.86 KiB: "));
    assert_eq!((remarks.len(), rows(&seen).len()), (3, 4));
}

#[test]
fn a_sweep_stops_when_it_is_told_to() {
    assert_eq!(
        run(&combinations(&[MemoryType::Pinned], &Direction::ALL), 2).len(),
        2
    );
}

#[test]
fn a_request_that_would_ignore_a_choice_or_measure_nothing_is_refused() {
    let refusal = |change: fn(&mut Combinations)| {
        let mut combinations = combinations(&[MemoryType::Pinned], &Direction::ALL);
        change(&mut combinations);
        combinations.check().unwrap_err().to_string()
    };
    assert!(
        refusal(|combinations| combinations.nodes = vec![0]).starts_with("a node applies only")
    );
    assert!(
        refusal(|combinations| combinations.page_types = vec![PageType::Small])
            .starts_with("a page type")
    );
    assert!(refusal(|combinations| combinations.peer = Some(1)).contains("only to Device"));
    assert!(refusal(|combinations| combinations.repeat = 0).ends_with("one repeat"));
    assert!(refusal(|combinations| combinations.sizes = vec![usize::MAX]).contains("is no size"));
}

#[test]
fn the_csv_has_the_peers_columns_first_and_each_row_at_once() {
    let combinations = combinations(&[MemoryType::NumaPinned], &[Direction::HostToDevice]);
    let mut row = rows(&run(&combinations, 1))[0].clone();
    row.hostname = "=a,\"b\"".into();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = crate::CsvWriter::new(file.as_file());
    writer.write(&row).unwrap();
    assert_eq!(
        std::fs::read_to_string(file.path()).unwrap(),
        "hostname,device_codename,mem_type,page_type,memory_node,copy_method,warm_up,\
         transfers_overlap,bytes,malloc_ns,pin_ns,mlock_ns,copy_ns,engine,device_id,peer_id\n\
         \"'=a,\"\"b\"\"\",card,NumaPinned,Default,1,HostToDevice,true,,6000,50,70,,1000000000,\
         CopyEngine,0,\n"
    );
}
