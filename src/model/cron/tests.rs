use super::*;
use crate::testing::fuzz_text;

/// How often `cron` is due on one day in New York.
fn times_due(cron: &str, day: &str) -> usize {
    let calendar = Calendar::new(cron, "America/New_York").unwrap();
    let start: ZonedDateTime = format!("{day}T00:00[America/New_York]").parse().unwrap();
    let end = Time(start.tomorrow().unwrap().timestamp().as_microsecond());
    let first = calendar.after(Time(start.timestamp().as_microsecond() - 1));
    let times: Vec<_> = std::iter::successors(first, |time| calendar.after(*time))
        .take_while(|time| *time < end)
        .collect();
    for time in &times {
        assert_eq!(calendar.latest(Time(time.0 + 1_500_000)), Some(*time));
    }
    times.len()
}

/// The first three due times of 2027, which begins on a Friday.
fn first_times(cron: &str) -> String {
    let calendar = Calendar::new(cron, "").unwrap();
    let start: Timestamp = "2026-12-31T23:59:59Z".parse().unwrap();
    let times = std::iter::successors(calendar.after(start.into()), |time| calendar.after(*time));
    let shown = |time| calendar.zoned(time).unwrap().strftime("%m-%d %H:%M").to_string();
    times.take(3).map(shown).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_fixed_time_fires_once_across_daylight_saving() {
    assert_eq!(times_due("30 2 * * *", "2027-03-14"), 1);
    assert_eq!(times_due("30 1 * * *", "2027-11-07"), 1);
    assert_eq!(times_due("30 1,13 * * *", "2027-11-07"), 2);
    assert_eq!(times_due("23 0-23/2 * * *", "2027-03-14"), 12);
    assert_eq!(times_due("5-55/10 1 * * *", "2027-11-07"), 6);
    assert_eq!(times_due("0 * * * *", "2027-11-07"), 25);
}

#[test]
fn a_crontabs_line_means_what_it_does_in_vixie_cron() {
    for (cron, times) in [
        ("5/15 * * * *", "01-01 00:05, 01-01 00:20, 01-01 00:35"),
        ("09,39 *\t* * *\r\n", "01-01 00:09, 01-01 00:39, 01-01 01:09"),
        ("47 6\t* * 7", "01-03 06:47, 01-10 06:47, 01-17 06:47"),
        ("5 4 * * sun", "01-03 04:05, 01-10 04:05, 01-17 04:05"),
        ("0 22 * * 1-5", "01-01 22:00, 01-04 22:00, 01-05 22:00"),
        // Either day field, unless one starts with a star.
        ("30 4 1,15 * 5", "01-01 04:30, 01-08 04:30, 01-15 04:30"),
        ("0 0 1-31/2 * 1", "01-01 00:00, 01-03 00:00, 01-04 00:00"),
        ("0 0 1-7 * */7", "01-03 00:00, 02-07 00:00, 03-07 00:00"),
        ("0 0 */2 * 1", "01-11 00:00, 01-25 00:00, 02-01 00:00"),
        ("0 0 */100,1-7 * MON", "01-04 00:00, 02-01 00:00, 03-01 00:00"),
        ("@weekly", "01-03 00:00, 01-10 00:00, 01-17 00:00"),
        // Quartz's lines, where they cannot be misread.
        ("0 15 10 ? * FRIL", "01-29 10:15, 02-26 10:15, 03-26 10:15"),
        ("0 15 10 ? * FRI#3", "01-15 10:15, 02-19 10:15, 03-19 10:15"),
        ("0 0/5 14 1/1 * ? *", "01-01 14:00, 01-01 14:05, 01-01 14:10"),
    ] {
        assert_eq!(first_times(cron), times, "{cron}");
    }
}

#[test]
fn a_refusal_names_the_cause_and_the_way_out() {
    for (cron, advice) in [
        ("0 15 10 ? * 6L", "write FRIL for Quartz"),
        ("0 15 10 ? * 6#3 *", "write FRI#3 for Quartz"),
        ("0 0 9 ? * 2-6", "write MON-FRI for Quartz"),
        ("17 * * * * root cd / && run-parts /etc/cron.hourly", "command"),
        ("30 2 * * * /usr/bin/backup", "give only \"30 2 * * *\""),
        ("@daily backup.sh", "give only \"@daily\""),
        ("0 0 * * * # nightly", "comment"),
        ("0 15 10 * * ? 2030", "year"),
        ("0 12 * * ? *", "year"),
        ("CRON_TZ=Asia/Tokyo 0 6 * * *", "time zone"),
        ("0 0 0 * * 8", "not a cron line"),
        ("", "not a cron line"),
    ] {
        let refusal = Calendar::new(cron, "").err().expect(cron).to_string();
        assert!(refusal.contains(advice), "{cron}: {refusal}");
    }
}

#[test]
fn a_zone_that_the_system_lacks_is_still_known() {
    let system = TimeZoneDatabase::none();
    assert_eq!(zone("US/Eastern", &system).unwrap().iana_name(), Some("US/Eastern"));
    assert!(zone("Mars/Olympus", &system).is_none() && zone("Etc/Unknown", &system).is_none());
}

#[test]
fn fuzzed_cron_lines_are_refused_or_always_move_on() {
    fuzz_text!(["*/5 1-3,7 L JAN-MAR MON#2", "30 0 2 15W * ?", "@daily"], |cron| {
        let now = Time::from_unix(1_800_000_000, 0);
        if let Ok(calendar) = Calendar::new(cron, "Europe/Berlin") {
            assert!(calendar.after(now).is_none_or(|next| next > now));
        }
    });
}
