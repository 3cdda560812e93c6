//! Rewrites the cron lines that release 0.1.0 read differently, so that they keep their times.

/// Returns a line that is due exactly when `line` was in 0.1.0. Most lines come back unchanged.
pub fn with_same_times(line: &str) -> String {
    let mut fields: Vec<String> = line.split_whitespace().map(str::to_owned).collect();
    let [.., _, _, days, _, weekdays] = &mut fields[..] else { return line.to_owned() };

    // 0.1.0 took `*/2` for a restriction, and fired when either restricted day field matched.
    let is_restricted = |field: &str| !matches!(field.split(',').next(), Some("*" | "?"));
    if is_restricted(days) && is_restricted(weekdays) && !weekdays.starts_with('+') {
        spell_out_star(days, "1-31");
        spell_out_star(weekdays, "0-7");
    }
    // Numbered weekdays after a `?` are now refused as Quartz's. 0.1.0 read them as cron's.
    let is_numbered = |entry: &str| {
        entry.chars().take_while(|c| !matches!(c, '#' | '/')).any(|c| c.is_ascii_digit())
    };
    if days == "?" && weekdays.split(',').any(is_numbered) {
        *days = "*".to_owned();
    }
    // 0.1.0 let any step or star skip and repeat times when the clocks change. With five fields
    // only a leading star does so now, while a line with seconds has kept the old rule.
    if let [minutes, hours, _, _, _] = &fields[..]
        && [minutes, hours].iter().all(|field| !field.starts_with('*'))
        && [minutes, hours].iter().any(|field| field.contains(['*', '/']))
        && !is_by_day(hours)
    {
        fields.insert(0, "0".to_owned());
    }
    if fields.iter().eq(line.split_whitespace()) { line.to_owned() } else { fields.join(" ") }
}

fn spell_out_star(field: &mut String, range: &str) {
    if field.starts_with(['*', '?']) {
        field.replace_range(..1, range);
    }
}

/// Whether all these hours are from 5 to 20, when no zone changes its clocks.
fn is_by_day(hours: &str) -> bool {
    let ranges = hours.split(',').filter_map(|entry| entry.split('/').next());
    let mut bounds = ranges.flat_map(|range| range.split('-'));
    bounds.all(|hour| hour.parse().is_ok_and(|hour: u8| (5..=20).contains(&hour)))
}

#[cfg(test)]
mod tests {
    use croner::parser::{CronParser, FixedTimeRule, Year};
    use jiff::ZonedDateTime;
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::{model::Calendar, testing::seeded};

    #[test]
    fn only_a_line_whose_meaning_changed_is_rewritten() {
        for line in ["@daily", "30  2 * * *", "0 0 */2 * *", "0 8-18/2 * * 1-5", "0 0 9 ? * MON#2"]
        {
            assert_eq!(with_same_times(line), line);
        }
        assert_eq!(with_same_times("0 0 1-7 * */7"), "0 0 1-7 * 0-7/7");
        assert_eq!(with_same_times("0 15 10 ? * 6L"), "0 15 10 * * 6L");
        assert_eq!(with_same_times("23 0-23/2 * * *"), "0 23 0-23/2 * * *");
    }

    /// A list of one or two of these space-separated entries.
    fn field(entries: &'static str) -> impl Strategy<Value = String> {
        vec(select(entries.split(' ').collect::<Vec<_>>()), 1..3).prop_map(|list| list.join(","))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, ..seeded() })]

        #[test]
        fn a_stored_line_keeps_its_firing_times(
            seconds in select(vec!["", "", "", "0", "30", "*/20"]),
            minutes in field("0 30 * */20 5-55/25 10-11 10-11/1"),
            hours in field("1 2 13 * */2 0-23/2 1-3 8-18/5"),
            days in field("* * ? ? */2 ?/3 14 7 1-7 1-31/2 L 15W"),
            months in select(vec!["*", "*", "MAR,NOV", "*/2"]),
            both in select(vec!["", "", "", "+"]),
            weekdays in field("* * ? */7 */2 ?/3 */2#2 0 7 1-5 SUN mon-fri 6L 0#2 SUN#1 MON-5"),
            // The nights on which the clocks change.
            start in select(vec!["2027-03-14T01:50", "2027-11-07T00:58", "2027-11-07T01:57"]),
        ) {
            let line = format!("{seconds} {minutes} {hours} {days} {months} {both}{weekdays}");
            let parser = CronParser::builder()
                .year(Year::Disallowed)
                .fixed_time_rule(FixedTimeRule::NoWildcard);
            let old = parser.build().parse(&line).unwrap();
            let new = Calendar::new(&with_same_times(&line), "America/New_York").unwrap();
            let mut time: ZonedDateTime = format!("{start}[America/New_York]").parse().unwrap();
            for step in 0..12 {
                let next = old.find_next_occurrence(&time, false).ok();
                let expected = next.as_ref().map(|next| next.timestamp().into());
                prop_assert_eq!(new.after(time.timestamp().into()), expected, "{}", line);
                let Some(next) = next else { break };
                // The later steps go by days, to try the day fields.
                time = if step < 6 { next } else { next.tomorrow().unwrap() };
            }
        }
    }
}
