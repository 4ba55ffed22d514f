//! Sums over calls, for each peer and tool. A changed call can be counted again, so updating the sums takes time only
//! for the calls that have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use serde_json::{Value, json};

use crate::engine::{Call, CallTarget, Flag, State, Time};
use crate::session::{Filter, Timeline};
use crate::util::progress;

/// The limit on groups. Further names, such as a URI for each call, share one group for each peer.
const MAX_GROUPS: usize = 2_000;
const OTHERS: &str = "(others)";
/// The flags that are summed up, each with its name in JSON.
const COUNTED_FLAGS: [(Flag, &str); 4] = [
    (Flag::Duplicate, "duplicates"),
    (Flag::MaybeDuplicate, "maybe_duplicates"),
    (Flag::Repeat, "repeats"),
    (Flag::Loop, "loops"),
];

/// The sums for a tool, for a whole peer, or for everything.
#[derive(Default)]
pub struct Tally {
    pub peer: Option<String>,
    pub name: Option<String>,
    pub calls: usize,
    pub retries: usize,
    /// The requests that a guard challenged or blocked.
    pub stopped: usize,
    flags: [usize; COUNTED_FLAGS.len()],
    states: [usize; State::ALL.len()],
    /// The microseconds that the calls which are over took, and the thousandths of their budgets.
    latencies: Histogram,
    budgets: Histogram,
    /// The index of the enclosing group.
    parent: Option<usize>,
}

/// How often each value occurs, to three significant digits.
#[derive(Default)]
struct Histogram {
    counts: BTreeMap<u64, usize>,
    len: usize,
}

/// A bar of a histogram: how many calls took less than `below`, and no less than the bar before allows.
pub struct Bucket {
    pub below: Duration,
    pub calls: usize,
}

/// One call's contribution to the sums.
#[derive(Clone, Copy, PartialEq)]
struct Sample {
    group: u32,
    state: State,
    flags: [bool; COUNTED_FLAGS.len()],
    stopped: u16,
    retries: u16,
    budget: Option<u16>,
    took_us: Option<u64>,
}

pub struct Stats {
    tallies: Vec<Tally>,
    groups: BTreeMap<(Option<String>, Option<String>), usize>,
    /// A cache of each target's group, by the target's address. The `Arc` keeps the address from being reused.
    targets: HashMap<usize, (Arc<CallTarget>, usize)>,
    /// The sample that was counted at each position in the timeline.
    samples: Vec<Option<Sample>>,
}

impl Histogram {
    fn add(&mut self, value: u64, sign: isize) {
        let unit = 10u64.pow(value.max(1).ilog10().saturating_sub(2));
        let value = value / unit * unit;
        let count = self.counts.entry(value).or_default();
        *count = count.saturating_add_signed(sign);
        self.len = self.len.saturating_add_signed(sign);
        if *count == 0 {
            self.counts.remove(&value);
        }
    }

    /// The least value that `percent` per cent of the values do not exceed.
    fn percentile(&self, percent: usize) -> Option<u64> {
        let rank = (self.len * percent).div_ceil(100);
        let mut seen = 0;
        let reaches = |(_, count): &(&u64, &usize)| {
            seen += **count;
            seen >= rank
        };
        self.counts.iter().find(reaches).map(|(value, _)| *value)
    }
}

impl Tally {
    pub fn count(&self, state: State) -> usize {
        self.states[state as usize]
    }

    /// How many calls have each flag that is about a write running again, if any has it.
    pub fn flagged(&self) -> impl Iterator<Item = (Flag, usize)> {
        COUNTED_FLAGS.into_iter().map(|(flag, _)| flag).zip(self.flags).filter(|(_, count)| *count > 0)
    }

    pub fn latency(&self, percent: usize) -> Option<Duration> {
        self.latencies.percentile(percent).map(Duration::from_micros)
    }

    /// The part of its budget that a call used, from 0 to 1.
    pub fn budget_used(&self, percent: usize) -> Option<f64> {
        self.budgets.percentile(percent).map(|thousandths| thousandths as f64 / 1_000.0)
    }

    /// The latencies in steps of 1, 2 and 5, from the first bucket that has any to the last.
    pub fn histogram(&self) -> Vec<Bucket> {
        let bounds = (2..19).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
        let mut buckets = Vec::new();
        let mut values = self.latencies.counts.iter().peekable();
        for bound in bounds {
            if values.peek().is_none() {
                break;
            }
            let calls =
                std::iter::from_fn(|| values.next_if(|(value, _)| **value < bound)).map(|(_, count)| count).sum();
            if calls > 0 || !buckets.is_empty() {
                buckets.push(Bucket { below: Duration::from_micros(bound), calls });
            }
        }
        buckets
    }

    /// The histogram in `cells` characters, on a logarithmic scale from `least` to `most`.
    pub fn sparkline(&self, (least, most): (Duration, Duration), cells: usize) -> String {
        if cells == 0 {
            return String::new();
        }
        let log = |micros: u128| (micros.max(1) as f64).ln();
        let from = log(least.as_micros());
        let to = log(most.as_micros());
        let mut counts = vec![0; cells];
        for (value, count) in &self.latencies.counts {
            let part = (log((*value).into()) - from) / (to - from).max(f64::MIN_POSITIVE);
            counts[((part * cells as f64) as usize).min(cells - 1)] += count;
        }
        let tallest = counts.iter().copied().max().unwrap_or(0).max(1);
        let bars = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇'];
        counts.into_iter().map(|count| bars[(count * (bars.len() - 1)).div_ceil(tallest)]).collect()
    }

    /// The shortest latency and the longest.
    pub fn range(&self) -> (Duration, Duration) {
        (self.latency(0).unwrap_or_default(), self.latency(100).unwrap_or_default())
    }

    /// The object that `stats --json` prints.
    pub fn json(&self) -> Value {
        let millis = |span: Duration| span.as_micros() as f64 / 1_000.0;
        let percentiles = |at: &dyn Fn(usize) -> Option<f64>| {
            at(0).map(|min| json!({"min": min, "p50": at(50), "p90": at(90), "p99": at(99), "max": at(100)}))
        };
        let states: serde_json::Map<String, Value> =
            State::ALL.into_iter().map(|state| (state.name().to_owned(), self.count(state).into())).collect();
        let histogram =
            self.histogram().into_iter().map(|bucket| json!({"below_ms": millis(bucket.below), "calls": bucket.calls}));
        let mut json = json!({
            "peer": self.peer, "name": self.name, "calls": self.calls, "states": states,
            "retries": self.retries, "stopped": self.stopped,
            "latency_ms": percentiles(&|percent| self.latency(percent).map(millis)),
            "histogram": histogram.collect::<Vec<_>>(),
            "budget_used": percentiles(&|percent| self.budget_used(percent)),
        });
        for ((_, name), count) in COUNTED_FLAGS.into_iter().zip(self.flags) {
            json[name] = count.into();
        }
        json
    }

    fn add(&mut self, sample: Sample, sign: isize) {
        let add = |sum: &mut usize, amount: isize| *sum = sum.saturating_add_signed(sign * amount);
        add(&mut self.calls, 1);
        add(&mut self.states[sample.state as usize], 1);
        add(&mut self.retries, sample.retries as isize);
        add(&mut self.stopped, sample.stopped as isize);
        for (count, is_flagged) in self.flags.iter_mut().zip(sample.flags) {
            add(count, is_flagged.into());
        }
        if let Some(took) = sample.took_us {
            self.latencies.add(took, sign);
        }
        if let Some(used) = sample.budget {
            self.budgets.add(used.into(), sign);
        }
    }
}

impl Default for Stats {
    fn default() -> Stats {
        let groups = BTreeMap::from([((None, None), 0)]);
        Stats { tallies: vec![Tally::default()], groups, targets: HashMap::new(), samples: Vec::new() }
    }
}

impl Stats {
    pub fn of(timeline: &Timeline, filter: &Filter) -> Stats {
        let mut stats = Stats::default();
        for position in progress::track("Counting calls", 0..timeline.order().len()) {
            stats.count(timeline, filter, position);
        }
        stats
    }

    pub fn total(&self) -> &Tally {
        &self.tallies[0]
    }

    pub fn tally(&self, group: usize) -> &Tally {
        &self.tallies[group]
    }

    /// The groups that have calls: everything, and then each peer with its tools.
    pub fn groups(&self) -> impl Iterator<Item = usize> {
        self.groups.values().copied().filter(|group| self.tallies[*group].calls > 0)
    }

    /// How many positions have been counted.
    pub fn counted(&self) -> usize {
        self.samples.len()
    }

    /// Counts the call at a position, in place of whatever was counted there.
    pub fn count(&mut self, timeline: &Timeline, filter: &Filter, position: usize) {
        let (session, call) = timeline.get(timeline.full_order()[position]);
        // A call that is over does not depend on the time.
        let now = session.state.last_moment().steady;
        let sample = (call.is_listed() && filter.matches_in(timeline, timeline.order()[position]))
            .then(|| self.sample(timeline, call, now));
        self.samples.resize(self.samples.len().max(position + 1), None);
        let earlier = std::mem::replace(&mut self.samples[position], sample);
        if earlier != sample {
            self.add(earlier, -1);
            self.add(sample, 1);
        }
    }

    /// Takes back the last position that was counted.
    pub fn uncount(&mut self) {
        let last = self.samples.pop().flatten();
        self.add(last, -1);
    }

    fn add(&mut self, sample: Option<Sample>, sign: isize) {
        let Some(sample) = sample else { return };
        let mut next = Some(sample.group as usize);
        while let Some(tally) = next.map(|group| &mut self.tallies[group]) {
            tally.add(sample, sign);
            next = tally.parent;
        }
    }

    fn sample(&mut self, timeline: &Timeline, call: &Call, now: Time) -> Sample {
        let state = call.state();
        let is_over =
            !matches!(state, State::Running | State::Held) && call.attempts.iter().any(|attempt| !attempt.never_ran());
        let took = if is_over { call.elapsed(now) } else { None };
        let budget = call.budget(now).filter(|budget| is_over && !budget.total.is_zero());
        Sample {
            group: self.group_of(&call.target) as u32,
            state,
            flags: COUNTED_FLAGS.map(|(flag, _)| call.has(flag)),
            stopped: u16::try_from(timeline.stopped_requests(call)).unwrap_or(u16::MAX),
            retries: u16::try_from(call.tries().saturating_sub(1)).unwrap_or(u16::MAX),
            budget: budget
                .map(|budget| (1_000.0 * (1.0 - budget.remaining.div_duration_f64(budget.total))).round() as u16),
            took_us: took.map(|took| u64::try_from(took.as_micros()).unwrap_or(u64::MAX)),
        }
    }

    fn group_of(&mut self, target: &Arc<CallTarget>) -> usize {
        let address = Arc::as_ptr(target).addr();
        if let Some((_, group)) = self.targets.get(&address) {
            return *group;
        }
        let peer = Some(target.peer.to_string());
        let mut key = (peer.clone(), Some(target.title().to_owned()));
        let is_other = self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key);
        if is_other {
            key.1 = Some(OTHERS.into());
        }
        let parent = self.group((peer, None), 0);
        let group = self.group(key, parent);
        if !is_other {
            self.targets.insert(address, (target.clone(), group));
        }
        group
    }

    fn group(&mut self, key: (Option<String>, Option<String>), parent: usize) -> usize {
        *self.groups.entry(key).or_insert_with_key(|(peer, name)| {
            self.tallies.push(Tally {
                peer: peer.clone(),
                name: name.clone(),
                parent: Some(parent),
                ..Tally::default()
            });
            self.tallies.len() - 1
        })
    }
}

/// Formats a fraction as a percentage.
pub fn percent(part: f64) -> String {
    if part < 0.01 { "<1%".into() } else { format!("{:.0}%", part * 100.0) }
}
