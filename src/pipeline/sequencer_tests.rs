use super::*;

static NO_CONTROLS: Controls = Controls::new();
const DELAY: Duration = Duration::from_millis(15);
const DEADLINE: Duration = Duration::from_millis(400);

/// A product is its number, and a worker answers with the product and frame that it was given.
impl Product for u64 {
    type Answer = (u64, Arc<Frame>);

    fn delay(&self) -> Option<Duration> {
        (self % 2 == 1).then_some(3 * DELAY)
    }

    fn controls(&self) -> &Controls {
        &NO_CONTROLS
    }
}

fn capture(at: Instant, number: u64) -> Capture {
    Capture { exposed: at, arrived: at, ..Capture::now(Ok(Frame::encoded(number.to_le_bytes().into()))) }
}

fn sequencer(parts: Parts, on_demand: bool) -> Sequencer<u64> {
    let deadline = (!on_demand).then_some(DEADLINE);
    Sequencer::new(Rules { parts, deadline, delay: DELAY, workers: 2, on_demand }, Judge::Ready(0))
}

#[test]
fn every_trigger_gets_one_outcome_in_order_and_in_time_through_any_fault() {
    let mut inspected = 0;
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut sequencer = sequencer(Parts::Triggers, false);
        let (mut jobs, mut changes) = (Vec::<Job<u64>>::new(), VecDeque::new());
        let (mut wanted, mut failed, mut used) = (Vec::new(), Vec::new(), Vec::new());
        let (mut now, mut product, mut finished, mut stalled, mut hung) = (Instant::now(), 0, 0, false, false);
        for step in 0..6000 {
            now += Duration::from_millis(1);
            match rng.u32(..1000) {
                0..30 if step < 5500 => {
                    sequencer.trigger(Trigger { part_id: Ok(Some(wanted.len().to_string())), ..Trigger::at(now) });
                    wanted.push(product);
                }
                30..130 if !stalled => sequencer.frame(capture(now - Duration::from_millis(5), step)),
                130..230 if !hung && !jobs.is_empty() => {
                    let job = jobs.swap_remove(rng.usize(..jobs.len()));
                    sequencer.answer(job.ticket, Ok((job.product, job.frame)));
                }
                230..232 => stalled = !stalled,
                232..234 => hung = !hung,
                234..236 => sequencer.camera((rng.f32() < 0.2).then(|| "gone".into())),
                236..238 => {
                    product += 1;
                    sequencer.hold(product);
                    changes.push_back(product);
                }
                238..250 if !changes.is_empty() => {
                    let (change, fails) = (changes.pop_front().unwrap(), rng.f32() < 0.3);
                    failed.extend(fails.then_some(change));
                    sequencer
                        .install(Some(change), if fails { Judge::Failed("bad".into()) } else { Judge::Ready(change) });
                }
                _ => {}
            }
            let check = |part: Part<u64>| {
                assert_eq!(part.trigger.unwrap().part_id, Ok(Some(finished.to_string())), "seed {seed}");
                assert!(now - part.opened <= DEADLINE, "seed {seed}");
                if let Ok((judge, frame)) = part.outcome {
                    let capture = part.capture.unwrap();
                    let due = part.opened + judge.delay().unwrap_or(DELAY);
                    assert!(judge == wanted[finished] && !failed.contains(&judge), "seed {seed}");
                    assert!((due..=due + capture.longest_wait()).contains(&capture.exposed), "seed {seed}");
                    assert!(capture.frame == Ok(frame.clone()) && !used.contains(&frame), "seed {seed}");
                    used.push(frame);
                }
                finished += 1;
            };
            sequencer.advance(now, |job| jobs.push(job), check);
            assert!(jobs.len() <= 2);
        }
        assert!(finished == wanted.len() && sequencer.is_idle(), "seed {seed}");
        inspected += used.len();
    }
    assert!(inspected > 500, "only {inspected} parts were inspected, so little was tested");
}

#[test]
fn the_newest_frame_wins_and_the_others_are_counted() {
    let (mut sequencer, now, mut jobs) = (sequencer(Parts::Newest, false), Instant::now(), Vec::new());
    for number in 0..6 {
        sequencer.frame(capture(now, number));
        sequencer.advance(now, |job| jobs.push(job), |_| panic!("nothing is finished"));
    }
    sequencer.answer(1, Err(Reason::Model.because("")));
    sequencer.advance(now, |job| jobs.push(job), |_| panic!("the first is not finished"));
    assert_eq!(jobs.iter().map(|job| job.frame.bytes[0]).collect::<Vec<_>>(), [0, 1, 5]);
    assert_eq!(sequencer.skipped, 3);
}

#[test]
fn a_dropped_frame_of_a_wired_camera_is_a_reject_and_so_is_a_late_answer() {
    let (mut sequencer, now) = (sequencer(Parts::EachFrame, false), Instant::now());
    let (mut jobs, mut reasons) = (Vec::new(), Vec::new());
    sequencer.frame(Capture { lost: 2, ..capture(now, 0) });
    sequencer.advance(now, |job| jobs.push(job), |part| reasons.push(part.outcome.unwrap_err().reason));
    sequencer.answer(jobs[0].ticket, Ok((0, jobs[0].frame.clone())));
    sequencer.advance(now + DEADLINE, |_| {}, |part| reasons.push(part.outcome.unwrap_err().reason));
    assert_eq!(reasons, [Reason::Camera, Reason::Camera, Reason::Overrun]);
}

#[test]
fn a_part_is_not_judged_on_the_frame_of_a_later_one_whose_trigger_was_garbled() {
    let (mut sequencer, now, mut reasons) = (sequencer(Parts::Triggers, false), Instant::now(), Vec::new());
    sequencer.trigger(Trigger::at(now));
    sequencer.trigger(Trigger { part_id: Err("garbled".into()), ..Trigger::at(now + DELAY) });
    sequencer.frame(capture(now + 3 * DELAY, 0));
    sequencer.advance(
        now + 3 * DELAY,
        |_| panic!("no frame shows it"),
        |part| reasons.push(part.outcome.unwrap_err().reason),
    );
    assert_eq!(reasons, [Reason::Overrun, Reason::BadFrame]);
}
